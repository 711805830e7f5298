"""What a training loop calls besides ``record``. Outside a run, all of it does nothing."""

from __future__ import annotations

import contextlib
from typing import Any, Iterable, Iterator, TypeVar

from mldiag.model.names import TIMING
from mldiag.probe import current
from mldiag.probe.recording.clock import now
from mldiag.probe.safety import raised_by_signal_handler

Item = TypeVar("Item")


def steps(items: Iterable[Item], start: int | None = None) -> Iterator[Item]:
    """Yields the items, one training step each. The step counter carries on from loop to loop.

    ``start``, or a range that begins ahead of the counter, moves it.
    """
    recorder = current.recorder
    if recorder is None:
        yield from items
        return
    recorder.script_loop.enter(
        None if start is None else recorder.whole_step(start),
        least=(recorder.whole_step(items.start) or 0) if isinstance(items, range) else 0,
    )
    clock, announced, asked_at = recorder.clock, None, 0.0
    may_wait = not isinstance(items, (range, list, tuple))
    try:
        for done, item in enumerate(items, 1):
            if asked_at:
                recorder.waited_for_input(asked_at)
            if announced == clock.next:
                clock.begin(clock.next)
            else:
                recorder.begin_step(clock.next)
            yield item
            recorder.end_step()
            # A capture of the next step should hold the wait for its item too.
            if clock.next >= recorder.captures.due and recorder.guarded(_has_more, items, done):
                announced = clock.next
                recorder.guarded(recorder.captures.step_begins, announced)
            asked_at = now() if may_wait else 0.0
    finally:
        # A step that a break or an exception cut short may have done none of its work.
        recorder.end_step(timed=False)
        clock.leave_loop()


def _has_more(items: Any, done: int) -> bool:
    if isinstance(items, (range, list, tuple)) or hasattr(items, "__next__"):
        return False  # there is no wait, or the length is that of the rest
    try:
        return done < len(items)
    except (TypeError, NotImplementedError) as error:
        if raised_by_signal_handler(error):
            raise
        return False


def step(number: int | None = None) -> None:
    """Call at the top of a step: ends the previous one, and begins ``number`` or the next."""
    recorder = current.recorder
    if recorder is not None:
        recorder.script_loop.step(None if number is None else recorder.whole_step(number))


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
