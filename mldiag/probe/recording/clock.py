"""The rank's step counter, and the time that steps take on the host."""

from __future__ import annotations

import re
import time
from time import monotonic
from typing import Callable

from mldiag.probe.recording.loop_position import CallStack, current_stack
from mldiag.probe.recording.spool import NO_STEP_TIME

# One monotonic reading gives both a point's date and a duration that a clock change cannot spoil.
EPOCH = time.time() - monotonic()
TRAINING_PHASE = re.compile("train|epoch|fit", re.IGNORECASE)  # the name of a phase around the loop itself
_STACK_SECONDS = 1.0  # how often the training loop's stack is saved


def now() -> float:
    return monotonic() + EPOCH


class StepClock:
    """Counts steps and times them on the host, without the time spent in phases and profilers."""

    def __init__(self) -> None:
        self.step = 0  # the step that a value without one belongs to
        self.next = 0  # the first step that has not begun
        self.open = False  # inside a step that ``steps`` or ``step`` began
        self.timed = True  # false in a fork of the process that trains
        self.origin: tuple[int, float] | None = None  # the step before the first timed one, and its end
        self.paused = self.resumed_at = 0.0  # the seconds of all pauses, and when the last one ended
        self.phases: list[str] = []  # those under way
        self.annotated = False  # whether the script marks its steps in traces by itself
        self.has_stepped = False  # whether an update or a loop has made a step
        self.has_looped = False  # whether a loop has, the script's or a framework's
        self.has_own_loop = False  # whether the script has called ``mldiag.steps`` or ``mldiag.step``
        self.stack: CallStack = ()  # the calls that led to a recent step
        self.stack_due_at = 0.0
        self.on_stack_saved: Callable[[], object] | None = None  # is called on the training thread
        self._looped = False
        self._since: float | None = None  # when the current step began
        self._left_loop_at: float | None = None

    @property
    def left_loop(self) -> bool:
        return self._left_loop_at is not None

    @property
    def current(self) -> int:
        """The step that is under way, or else the one that is about to begin."""
        return self.step if self.open else self.next

    @property
    def in_other_phase(self) -> bool:
        """Whether a phase other than training is under way."""
        return not all(map(TRAINING_PHASE.search, self.phases))

    def save_stack(self, at: float) -> None:
        self.stack_due_at, self.stack = at + _STACK_SECONDS, current_stack()
        if self.on_stack_saved:
            self.on_stack_saved()

    def enter_loop(self, start: int | None, least: int) -> bool:
        """Begins a loop. Returns True if its first step was reported as done, which was then a baseline."""
        baseline = not self._looped and self.next == (least if start is None else start) + 1
        if baseline:
            self.next, self.origin = self.next - 1, None
        else:
            self.next = max(self.next, least) if start is None else start
        if self._left_loop_at is not None:
            self.pause(self._left_loop_at)
        self._since, self._left_loop_at = now(), None
        return baseline

    def leave_loop(self) -> None:
        self._left_loop_at, self._since = now(), None

    def restart(self, first: int, step: int) -> None:
        """Hands the counter to another source of steps, which will begin with ``first``."""
        self.step, self.next, self.open = step, first, False
        self.origin = self._since = None
        self._looped, self._left_loop_at = False, None

    def reopen(self, seconds: float) -> None:
        """Continues the step that ended last, which had taken ``seconds`` so far."""
        if self._since is not None and seconds > 0:
            self._since -= seconds

    def continue_from(self, step: int, at: float | None) -> None:
        """Sets the counter to just after ``step``, which ended at ``at`` if that is known."""
        self.step, self.next, self._since, self._left_loop_at = step, step + 1, at, None
        self.origin = None if at is None else (step, at)

    def shift(self, by: int) -> None:
        """Renumbers the steps, and keeps their times."""
        self.step, self.next = self.step + by, self.next + by
        if self._since is not None:
            self.origin = (self.step - self.open, self._since)

    def begin(self, step: int) -> None:
        # The time runs from the previous step's end, so that waiting for input counts.
        if self._since is None:
            self._since = now()
        if self.origin is None or step != self.step + 1:
            self.origin = (step - 1, self._since)
        self.step, self.next = step, step + 1
        self.open = self._looped = self.has_looped = self.has_stepped = True

    def end(self, at: float) -> float:
        since, self._since, self.open = self._since, at, False
        return at - since if since is not None and self.timed else NO_STEP_TIME

    def done(self, step: int, at: float) -> float:
        """Marks the steps up to ``step`` as done, and returns their mean time."""
        since, count = self._since, step + 1 - self.next
        if since is None:
            self.origin = (step, at)
        self.step, self.next, self._since = step, step + 1, at
        return (at - since) / count if since is not None and count > 0 and self.timed else NO_STEP_TIME

    def pause(self, began_at: float, already_paused: float = 0.0) -> None:
        """Keeps the time since ``began_at`` out of the step time."""
        self.resumed_at = now()
        seconds = max(0.0, self.resumed_at - began_at - already_paused)
        self.paused += seconds
        if self._since is not None:
            self._since = min(self._since + seconds, self.resumed_at)
