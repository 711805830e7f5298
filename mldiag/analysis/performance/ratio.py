"""The ratio of two runs' mean step times, with an interval."""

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
NORMAL = 1.96  # standard errors, for 95%
_MOST_CORRELATION = 0.8
_MOST_BEYOND_JUMPS = 2  # times the error that the differences between neighbouring blocks give
_LEAST_CHANGE = 1.03  # two runs of one job differ by about this much, which neither can show by itself
_WIDEST = 1.5


class Ratio(NamedTuple):
    value: float
    low: float
    high: float


def mean_of(points: Points) -> float | None:
    return sum(seconds for seconds, _ in points) / sum(count for _, count in points) if points else None


def ratio_of(base: Points, run: Points, other_error: float = 0.0) -> Ratio | None:
    """Neighbouring steps are alike, so the noise is that between blocks of them.

    Blocks are paired by their place in the run, which cancels a course that both runs share.
    ``other_error`` is a further standard error of the ratio's logarithm.
    """
    before, after = mean_of(base), mean_of(run)
    if min(len(base), len(run)) < BLOCKS or not before or not after:
        return None
    offsets = [late / after - early / before for early, late in zip(_blocks(base), _blocks(run), strict=True)]
    squares = sum(offset**2 for offset in offsets)
    alike = sum(one * other for one, other in itertools.pairwise(offsets)) / squares if squares else 0.0
    alike = min(_MOST_CORRELATION, max(0.0, alike + 1 / BLOCKS))  # so few blocks understate it by that much
    error = statistics.stdev(offsets) / math.sqrt(BLOCKS) * math.sqrt((1 + alike) / (1 - alike))
    # A slowdown that sets in halfway is no noise, and shows in just one difference between neighbours.
    jumps = statistics.fmean((other - one) ** 2 for one, other in itertools.pairwise(offsets))
    error = min(error, _MOST_BEYOND_JUMPS * math.sqrt(jumps / 2 / BLOCKS))
    spread = math.exp(math.hypot(_T * error, NORMAL * other_error))
    return Ratio(after / before, after / before / spread, after / before * spread)


def verdict_of(ratio: Ratio | None) -> SpeedVerdict:
    if ratio is None:
        return "too_little_data"
    if ratio.low > 1 and ratio.value > _LEAST_CHANGE:
        return "slower"
    if ratio.high < 1 and ratio.value < 1 / _LEAST_CHANGE:
        return "faster"
    return "same" if ratio.high < _WIDEST * ratio.value else "too_little_data"


def _blocks(points: Points) -> list[float]:
    edges = [len(points) * number // BLOCKS for number in range(BLOCKS + 1)]
    return [mean_of(points[first:last]) or 0.0 for first, last in itertools.pairwise(edges)]
