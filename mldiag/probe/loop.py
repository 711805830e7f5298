"""What a training loop calls besides ``record``. Outside a run, all of it does nothing."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Iterable, Iterator, TypeVar

from mldiag.probe import current
from mldiag.probe.clock import now

if TYPE_CHECKING:
    from mldiag.probe.capture import RunningCapture

Item = TypeVar("Item")


def steps(items: Iterable[Item], start: int | None = None) -> Iterator[Item]:
    """Yields the items, one training step each. The step counter carries on from loop to loop.

    ``start``, or a range that begins ahead of the counter, moves it.
    """
    recorder = current.recorder
    if recorder is None:
        yield from items
        return
    recorder.enter_loop(
        None if start is None else recorder.whole_step(start),
        least=(recorder.whole_step(items.start) or 0) if isinstance(items, range) else 0,
    )
    try:
        for item in items:
            recorder.begin_step(recorder.clock.next)
            yield item
            recorder.end_step()
    finally:
        recorder.end_step()
        recorder.clock.leave_loop()


def step(number: int | None = None) -> None:
    """Call at the top of a step: ends the previous one, and begins ``number`` or the next."""
    recorder = current.recorder
    if recorder is not None:
        recorder.end_step()
        whole = None if number is None else recorder.whole_step(number)
        recorder.begin_step(recorder.clock.next if whole is None else whole)


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Marks work that is not training. Its time goes to ``phase/<name>``, and not into the step time."""
    recorder = current.recorder
    if recorder is None:
        yield
        return
    began_at, next_step, paused = now(), recorder.clock.next, recorder.clock.paused
    try:
        yield
    finally:
        recorder.end_phase(str(name), began_at, next_step, paused)


class profile(contextlib.ContextDecorator):
    """Captures a profile of a block, of a decorated function, or from ``start()`` to ``stop()``."""

    def __init__(self, name: str = "profile") -> None:
        self._name = str(name)
        self._captures: list[RunningCapture | None] = []  # a decorated function may call itself

    def start(self) -> profile:
        recorder = current.recorder
        self._captures.append(
            recorder.guarded(recorder.captures.start_named, self._name) if recorder else None
        )
        return self

    def stop(self) -> None:
        recorder, capture = current.recorder, self._captures.pop() if self._captures else None
        if recorder and capture:
            recorder.guarded(recorder.captures.stop_named, capture)

    def __enter__(self) -> profile:
        return self.start()

    def __exit__(self, *_: Any) -> None:
        self.stop()
