"""Computes the ratio of two runs' mean step times, with a 95% confidence interval."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

SpeedVerdict = Literal["slower", "faster", "same", "inconclusive", "too_little_data", "no_baseline"]
Points = Sequence[tuple[float, int]]  # seconds, and the steps that took them

BLOCKS = 10
_T = 2.262  # Student's, for 95% and BLOCKS - 1 degrees of freedom
Z_95 = 1.96  # standard errors, for 95%
_MAX_CORRELATION = 0.8
_MAX_BEYOND_JUMPS = 2  # times the error that the differences between neighbouring blocks give
_MIN_CHANGE = 1.03  # two runs of one job differ by about this much, which neither can show by itself
_WIDEST = 1.5


class Ratio(NamedTuple):
    """The run's time over the baseline's, with the bounds of its 95% interval."""

    value: float
    low: float
    high: float


def mean_of(points: Points) -> float | None:
    return sum(seconds for seconds, _ in points) / sum(count for _, count in points) if points else None


def ratio_of(base: Points, run: Points, other_error: float = 0.0) -> Ratio | None:
    """Return the ratio of the mean step times, or None with too few points.

    Neighbouring steps are correlated, so the noise is estimated between blocks of them. Blocks are paired by
    their position in the run, which cancels a trend that both runs share. ``other_error`` is a further
    standard error of the ratio's logarithm.
    """
    before, after = mean_of(base), mean_of(run)
    if min(len(base), len(run)) < BLOCKS or not before or not after:
        return None
    offsets = [late / after - early / before for early, late in zip(_blocks(base), _blocks(run), strict=True)]
    squares = sum(offset**2 for offset in offsets)
    correlation = sum(one * other for one, other in itertools.pairwise(offsets)) / squares if squares else 0.0
    # An estimate from so few blocks is too low by about 1 / BLOCKS.
    correlation = min(_MAX_CORRELATION, max(0.0, correlation + 1 / BLOCKS))
    error = statistics.stdev(offsets) / math.sqrt(BLOCKS) * math.sqrt((1 + correlation) / (1 - correlation))
    # A slowdown that sets in halfway is no noise, and shows in just one difference between neighbours.
    jumps = statistics.fmean((other - one) ** 2 for one, other in itertools.pairwise(offsets))
    error = min(error, _MAX_BEYOND_JUMPS * math.sqrt(jumps / 2 / BLOCKS))
    spread = math.exp(math.hypot(_T * error, Z_95 * other_error))
    return Ratio(after / before, after / before / spread, after / before * spread)


def verdict_of(ratio: Ratio | None) -> SpeedVerdict:
    if ratio is None:
        return "too_little_data"
    if ratio.low > 1 and ratio.value > _MIN_CHANGE:
        return "slower"
    if ratio.high < 1 and ratio.value < 1 / _MIN_CHANGE:
        return "faster"
    return "same" if ratio.high < _WIDEST * ratio.value else "too_little_data"


def _blocks(points: Points) -> list[float]:
    edges = [len(points) * number // BLOCKS for number in range(BLOCKS + 1)]
    return [mean_of(points[first:last]) or 0.0 for first, last in itertools.pairwise(edges)]
