"""What a training loop calls besides ``record``. Outside a run, all of it does nothing."""

from __future__ import annotations

import contextlib
from typing import Iterable, Iterator, TypeVar

from mldiag.model.names import TIMING
from mldiag.probe import current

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
        whole = None if number is None else recorder.whole_step(number)
        if recorder.detection.counts:
            recorder.detection.give_way_to_loop(whole or 0)
        recorder.end_step()
        recorder.begin_step(recorder.clock.next if whole is None else whole)


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Marks work that is not training. Its time goes to ``phase/<name>``, and not into the step time."""
    recorder = current.recorder
    if recorder is None:
        yield
        return
    end = recorder.begin_phase(str(name), TIMING)
    try:
        yield
    finally:
        end()
