"""Forecasts whether memory or a disk is going to run out."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from mldiag.analysis.diagnosis.measurements import SystemSample

_PARTS = 6
_MIN_WINDOW = 12.0
_FURTHEST_AHEAD = 4 * 3600.0


class GrowthCriteria(NamedTuple):
    """How a resource has to grow before it is forecast to run out."""

    least_use: float  # the share of the limit below which there is no forecast
    flat_parts: int  # how many parts of a window may show no growth
    windows_ahead: float  # how far ahead the forecast reaches


MEMORY = GrowthCriteria(0.5, 0, 3)
# A disk fills in steps, and until the first checkpoint is deleted, a healthy one looks the same.
DISK = GrowthCriteria(0.8, 2, 1)


class Forecast(NamedTuple):
    """A resource's use, its limit and its rate of growth, in bytes."""

    used: float
    limit: float
    per_second: float

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.limit - self.used) / self.per_second


def exhaustion_forecast(
    samples: Sequence[SystemSample], since: float, criteria: GrowthCriteria
) -> Forecast | None:
    """Return a forecast if the resource is about to run out.

    It looks at the later half of the time after ``since``, and at its last eighth for growth that began late.
    Only low-water marks count, so that buffers and rotated checkpoints do not.
    """
    if not samples or samples[-1].used < criteria.least_use * samples[-1].limit:
        return None
    age = samples[-1].time - since
    windows = [window for window in (age / 2, age / 8) if window >= _MIN_WINDOW]
    return next(filter(None, (_forecast(samples, window, criteria) for window in windows)), None)


def _forecast(samples: Sequence[SystemSample], window: float, criteria: GrowthCriteria) -> Forecast | None:
    last, part, flat_parts = samples[-1], window / _PARTS, criteria.flat_parts
    within = [each for each in samples if each.time > last.time - window]
    groups = itertools.groupby(within, lambda each: int((last.time - each.time) / part))
    lows = [min(each.used for each in group) for _, group in groups]
    if len(lows) < _PARTS:
        return None
    rises, mean = [b - a for a, b in itertools.pairwise(lows)], (lows[-1] - lows[0]) / (len(lows) - 1)
    recent = sum(rises[-1 - flat_parts :]) / (1 + flat_parts)
    # Growth that is dying away, as when a cache fills, will not exhaust it.
    if mean <= 0 or sum(rise < mean / 4 for rise in rises) > flat_parts or recent < 0.75 * mean:
        return None
    forecast = Forecast(last.used, last.limit, min(mean, recent) / part)
    ahead = (last.limit - lows[-1]) / forecast.per_second
    return forecast if ahead < min(_FURTHEST_AHEAD, criteria.windows_ahead * window) else None
