"""Computes the steady step time: the mean after warm-up, without rare long pauses."""

from __future__ import annotations

import math
from typing import Iterable

_WARM_UP_SHARE, _MIN_WARM_UP, _MAX_WARM_UP = 0.1, 3, 100
PAUSE = 3  # times the median step
_MAX_PAUSED = 0.1  # of the points; beyond that, pauses are part of the job's normal speed
_BINS_PER_DOUBLING = 16


def warm_up_steps(steps: float) -> float:
    """Return how many of a job's first steps count as warm-up."""
    return min(_MAX_WARM_UP, max(_MIN_WARM_UP, _WARM_UP_SHARE * steps))


def pauses_recur(pauses: int, points: int, paused_share: float, may_be_asynchronous: bool) -> bool:
    """Whether long steps count towards the job's speed. ``paused_share`` is their share of the time."""
    # A host that runs ahead of its device does nearly all of its waiting in a few steps.
    waits_for_device = may_be_asynchronous and paused_share > 0.5
    return pauses > 2 and (waits_for_device or pauses > _MAX_PAUSED * points)


class SteadyStepTime:
    """Computes the steady step time in constant memory. A point is the mean time of ``count`` steps."""

    def __init__(self) -> None:
        self.steps = 0
        self._first: list[tuple[float, int]] = []  # those that may yet turn out to be the warm-up
        self._bins: dict[int, list[float]] = {}  # the later points, their steps and their seconds

    def add(self, seconds: float, count: int = 1) -> None:
        if 0 <= seconds < math.inf:
            if self.steps < _MAX_WARM_UP:
                self._first.append((seconds, count))
            else:
                _count_in(self._bins, [(seconds, count)])
            self.steps += count

    def seconds(self, may_be_asynchronous: bool = False) -> float | None:
        bins = {key: list(sums) for key, sums in self._bins.items()}
        left, warm = warm_up_steps(self.steps), 0
        while left > 0 and warm < len(self._first):
            left, warm = left - self._first[warm][1], warm + 1
        # If the job is all warm-up, its last step is the best estimate.
        _count_in(bins, self._first[warm:] or ([] if bins else self._first[-1:]))
        if not bins:
            return None
        ordered = [bins[key] for key in sorted(bins)]
        points, _, total = map(sum, zip(*ordered))
        limit = PAUSE * _median(ordered, points)
        usual = [sums for sums in ordered if sums[2] <= limit * sums[1]]
        usual_points, _, usual_total = map(sum, zip(*usual))
        paused_share = 1 - usual_total / total if total else 0.0
        if pauses_recur(int(points - usual_points), int(points), paused_share, may_be_asynchronous):
            usual = ordered
        return sum(sums[2] for sums in usual) / sum(sums[1] for sums in usual)


def _count_in(bins: dict[int, list[float]], points: Iterable[tuple[float, int]]) -> None:
    for seconds, count in points:
        sums = bins.setdefault(round(_BINS_PER_DOUBLING * math.log2(max(seconds, 1e-9))), [0, 0, 0.0])
        sums[0] += 1
        sums[1] += count
        sums[2] += seconds * count


def _median(ordered: list[list[float]], points: float) -> float:
    below = 0.0
    for sums in ordered:
        below += sums[0]
        if 2 * below >= points:
            break
    return sums[2] / sums[1]
