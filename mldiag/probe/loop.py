"""The calls that mark steps and phases in a training loop. Outside a run, they do nothing."""

from __future__ import annotations

import contextlib
from typing import Any, Iterable, Iterator, TypeVar

from mldiag.model.names import TIMING
from mldiag.probe import current
from mldiag.probe.recording.clock import now
from mldiag.probe.safety import raised_by_signal_handler

Item = TypeVar("Item")


def steps(items: Iterable[Item], start: int | None = None) -> Iterator[Item]:
    """Yields the items, and counts each as one training step. The count continues from loop to loop.

    :param items: What the loop iterates over, such as a range or a data loader. A range that begins ahead of
        the step counter moves the counter there.
    :param start: The number of the first step, as when training resumes from a checkpoint.
    :return: An iterator over the same items.
    """
    recorder = current.recorder
    if recorder is None:
        yield from items
        return
    tracker, clock, announced, asked_at = recorder.steps, recorder.clock, None, 0.0
    recorder.script_loop.enter(
        None if start is None else tracker.whole_step(start),
        least=(tracker.whole_step(items.start) or 0) if isinstance(items, range) else 0,
    )
    auto = tracker.captures.auto
    if auto and auto.wants_loop_length:
        auto.loop_begins(clock.next, recorder.guarded(_length, items) or 0)
    may_wait = not isinstance(items, (range, list, tuple))
    try:
        for done, item in enumerate(items, 1):
            if asked_at:
                tracker.waited_for_input(asked_at)
            if announced == clock.next:
                clock.begin(clock.next)
            else:
                tracker.begin_step(clock.next)
            yield item
            tracker.end_step()
            # A capture of the next step should include the wait for its item too.
            if clock.next >= tracker.captures.due and recorder.guarded(_has_more, items, done):
                announced = clock.next
                recorder.guarded(tracker.captures.step_begins, announced)
            asked_at = now() if may_wait else 0.0
    finally:
        # A step that a break or an exception cut short may have done none of its work.
        tracker.end_step(timed=False)
        clock.leave_loop()


def _has_more(items: Any, done: int) -> bool:
    if isinstance(items, (range, list, tuple)) or hasattr(items, "__next__"):
        return False  # there is no wait, or the length counts only the remaining items
    return done < _length(items)


def _length(items: Any) -> int:
    """Returns the number of items, or 0 if it is unknown."""
    try:
        return len(items)
    except (TypeError, NotImplementedError, OverflowError) as error:
        if raised_by_signal_handler(error):
            raise
        return 0


def step(number: int | None = None) -> None:
    """Ends the previous training step and begins another. Call it at the top of each step.

    :param number: The number of the step that begins. The default is the next one.
    """
    recorder = current.recorder
    if recorder is not None:
        recorder.script_loop.step(None if number is None else recorder.steps.whole_step(number))


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Marks a ``with`` block as work that is not training, and keeps its time out of the step time.

    :param name: What the work is, such as ``"checkpoint"``. Its time is recorded as ``phase/<name>``.
    """
    recorder = current.recorder
    if recorder is None:
        yield
        return
    end = recorder.steps.begin_phase(str(name), TIMING)
    try:
        yield
    finally:
        end()
