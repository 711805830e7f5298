"""Decides for the schedule ``auto`` when a job's warm-up is over, and how many steps to capture then."""

from __future__ import annotations

import math

_MOST_STEPS_WAITED = 100
_MOST_SECONDS_WAITED = 300.0
_TOLERANCE = 0.1
_TOLERANCE_PER_STEP = 0.005  # so that a noisy job does not wait long for two stretches to agree by chance
# From this step time on, so many steps are compared with as many before them.
_STEPS_COMPARED = ((30.0, 1), (1.0, 2), (0.0, 5))
_USUAL_STEPS, _MOST_STEPS = 5, 20
_LEAST_SECONDS, _MOST_SECONDS = 0.1, 10.0  # of a capture, as far as those counts allow


class WarmUp:
    """Follows a job's first steps. If a loop reports only some of its steps, each report counts as one."""

    def __init__(self) -> None:
        self.steps = 0  # those that have been timed
        self.step_time = 0.0  # the mean of the latest
        self.seconds = 0.0  # that they took
        self._last: tuple[int, float] | None = None
        self._times: list[float] = []
        self._undisturbed = 0  # how many of the latest steps were

    def step_done(self, step: int, at: float, disturbed: bool) -> None:
        """Notes that a step ended. It is ``disturbed`` if something compiled or profiled during it."""
        last, self._last = self._last, (step, at)
        if last is None or step <= last[0]:
            self._undisturbed = 0
            return
        self.steps, self.seconds = self.steps + 1, self.seconds + at - last[1]
        self._times = [*self._times[-11:], (at - last[1]) / (step - last[0])]
        self._undisturbed = 0 if disturbed else self._undisturbed + 1
        latest = self._times[-self._compared :]
        self.step_time = sum(latest) / len(latest)

    @property
    def _compared(self) -> int:
        # By the quickest, because a few slow steps at the start are what warm-up looks like.
        quickest = max(0.0, min(self._times, default=0.0))
        return next(count for seconds, count in _STEPS_COMPARED if quickest >= seconds)

    @property
    def has_settled(self) -> bool:
        # Two lengths, because a loader's workers may deliver in a rhythm that one never evens out.
        return self._stretches_agree(self._compared) or self._stretches_agree(self._compared + 1)

    def _stretches_agree(self, count: int) -> bool:
        if self._undisturbed < 2 * count:
            return False
        earlier, later = sum(self._times[-2 * count : -count]), sum(self._times[-count:])
        tolerance = _TOLERANCE + _TOLERANCE_PER_STEP * (self.steps - 2 * count)
        return abs(later - earlier) <= tolerance * min(earlier, later)

    @property
    def has_lasted_too_long(self) -> bool:
        return self.steps >= _MOST_STEPS_WAITED or (self.seconds >= _MOST_SECONDS_WAITED and self.steps >= 5)


def steps_to_capture(step_time: float) -> int:
    """Returns five, or fewer of long steps, whose traces are large, or more of tiny ones, which vary."""
    step_time = max(step_time, 1e-9)
    if step_time * _USUAL_STEPS > _MOST_SECONDS:
        return max(1, round(_MOST_SECONDS / step_time))
    return min(_MOST_STEPS, max(_USUAL_STEPS, math.ceil(_LEAST_SECONDS / step_time)))
