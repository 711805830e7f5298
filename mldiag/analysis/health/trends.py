"""Whether memory or a disk is on course to run out."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from mldiag.analysis.diagnosis.measurements import SystemSample

_PARTS = 6
_SHORTEST_WINDOW = 12.0
_FURTHEST_AHEAD = 4 * 3600.0


class Habit(NamedTuple):
    least_use: float
    flat_parts: int  # of a window, that may show no growth
    windows_ahead: float


MEMORY = Habit(0.5, 0, 3)
# A disk fills in stairs, and until the first checkpoint is deleted, a healthy one looks the same.
DISK = Habit(0.8, 2, 1)


class Course(NamedTuple):
    used: float
    limit: float
    per_second: float

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.limit - self.used) / self.per_second


def course_of(readings: Sequence[SystemSample], since: float, habit: Habit) -> Course | None:
    """From the later half of the time after ``since``, and from its last eighth, for a late start.

    Only the low-water marks count, so that buffers and rotated checkpoints do not.
    """
    if not readings or readings[-1].used < habit.least_use * readings[-1].limit:
        return None
    age = readings[-1].time - since
    windows = [window for window in (age / 2, age / 8) if window >= _SHORTEST_WINDOW]
    return next(filter(None, (_course(readings, window, habit) for window in windows)), None)


def _course(readings: Sequence[SystemSample], window: float, habit: Habit) -> Course | None:
    last, part, flat_parts = readings[-1], window / _PARTS, habit.flat_parts
    within = [each for each in readings if each.time > last.time - window]
    groups = itertools.groupby(within, lambda each: int((last.time - each.time) / part))
    lows = [min(each.used for each in group) for _, group in groups]
    if len(lows) < _PARTS:
        return None
    rises, mean = [b - a for a, b in itertools.pairwise(lows)], (lows[-1] - lows[0]) / (len(lows) - 1)
    recent = sum(rises[-1 - flat_parts :]) / (1 + flat_parts)
    # Growth that is dying away, as when a cache fills, is on no such course.
    if mean <= 0 or sum(rise < mean / 4 for rise in rises) > flat_parts or recent < 0.75 * mean:
        return None
    course = Course(last.used, last.limit, min(mean, recent) / part)
    ahead = (last.limit - lows[-1]) / course.per_second
    return course if ahead < min(_FURTHEST_AHEAD, habit.windows_ahead * window) else None
