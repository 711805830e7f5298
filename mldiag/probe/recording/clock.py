"""The rank's step counter, and the time that steps take on the host."""

from __future__ import annotations

import time
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from mldiag.probe.recording.spool import NO_STEP_TIME

if TYPE_CHECKING:
    from mldiag.probe.recording.loop_position import Place

# One monotonic reading gives both a point's date and a duration that a clock change cannot spoil.
EPOCH = time.time() - monotonic()


def now() -> float:
    return monotonic() + EPOCH


class Moment(NamedTuple):
    """The clock as it stood when a device value was recorded."""

    step: int
    origin: tuple[int, float] | None
    paused: float
    resumed_at: float


class StepClock:
    def __init__(self) -> None:
        self.step = 0  # the step that a value without one belongs to
        self.next = 0  # the first step that has not begun
        self.open = False  # inside a step that ``steps`` or ``step`` began
        self.timed = True
        self.origin: tuple[int, float] | None = None  # the step before the first timed one, and its end
        self.paused = 0.0
        self.phases: list[str] = []  # those under way
        self.annotated = False  # whether the script marks its steps in traces by itself
        self.has_stepped = False  # whether an update or a loop has made a step
        self.has_looped = False  # whether a loop has, the script's or a framework's
        self.place: Place = ()  # the calls that led to a recent step
        self._resumed_at = 0.0
        self._looped = False
        self._since: float | None = None  # when the current step began
        self._left_loop_at: float | None = None

    @property
    def left_loop(self) -> bool:
        return self._left_loop_at is not None

    def enter_loop(self, start: int | None, least: int) -> bool:
        """True if the step last reported as done is the loop's first: that value was only a baseline."""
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
        """Another source of steps takes over, and will begin with ``first``."""
        self.step, self.next, self.open = step, first, False
        self.origin = self._since = None
        self._looped, self._left_loop_at = False, None

    def reopen(self, seconds: float) -> None:
        """The step that ended last, after ``seconds``, goes on."""
        if self._since is not None and seconds > 0:
            self._since -= seconds

    def continue_from(self, step: int, at: float | None) -> None:
        """``step`` is done. It ended at ``at``, if that is known."""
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
        """Steps up to ``step`` are done. Returns their mean time."""
        since, count = self._since, step + 1 - self.next
        if since is None:
            self.origin = (step, at)
        self.step, self.next, self._since = step, step + 1, at
        return (at - since) / count if since is not None and count > 0 and self.timed else NO_STEP_TIME

    def pause(self, began_at: float, already_paused: float = 0.0) -> None:
        """Keeps the time since ``began_at`` out of the step time."""
        self._resumed_at = now()
        seconds = max(0.0, self._resumed_at - began_at - already_paused)
        self.paused += seconds
        if self._since is not None:
            self._since = min(self._since + seconds, self._resumed_at)

    def moment(self) -> Moment:
        return Moment(self.step, self.origin, self.paused, self._resumed_at)


class DeviceTimer:
    """True step time: the time from one step's value being computed to the next one's."""

    def __init__(self) -> None:
        self._last: tuple[Moment, float] | None = None

    @property
    def computed_at(self) -> float:
        return self._last[1] if self._last else 0.0

    def computed(self, moment: Moment, at: float) -> float | None:
        if moment.origin is None:
            return None
        if self._last is not None and self._last[0].origin == moment.origin:
            before, since = self._last
            step, paused = before.step, moment.paused - before.paused
            if moment.step <= step:
                return None
        else:
            (step, since), paused = moment.origin, moment.paused
        self._last = (moment, at)
        # A pause of the host costs the device nothing while it still has earlier steps to run.
        seconds = at - since - max(0.0, min(paused, moment.resumed_at - since))
        return seconds / (moment.step - step) if moment.step > step and seconds > 0 else None
