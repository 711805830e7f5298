"""Counts rare, long waits for input, as at each epoch's start, towards a run's step time.

Steady steps miss them in two ways. A stall that follows an evaluation or a checkpoint is left out with its
step, and a few large stalls look like noise between blocks of steps. So they are added up on their own.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.analysis.performance.figures import Figures
from mldiag.analysis.performance.ratio import Z_95, Ratio, mean_of, verdict_of
from mldiag.analysis.performance.speed import SpeedResult, step_speed
from mldiag.analysis.performance.steps import StepTable
from mldiag.model.steady import PAUSE

_MOST_STALLED = 0.1  # of the points; more frequent waits are part of the steady step anyway
_NOTABLE = 0.05  # of a step
_REGULAR_ERROR = 0.5  # of each stall that comes at a fixed interval, whose length varies but not its number


@dataclass(frozen=True)
class _Stalls:
    """One run's steps that waited long for input."""

    rows: list[int]
    others: list[int]  # the steady rows without them
    are_steady: bool  # whether most of them are among the steady rows
    seconds: float  # that they add to the mean step
    error: float  # the 95% bound of that


def speed_with_stalls(
    base: Figures, run: Figures, steady: Sequence[list[int]]
) -> tuple[SpeedResult, list[list[int]]]:
    """Return the step speed and each run's compared rows, with their stalls if those clearly differ."""
    before, after = _stalls(base, steady[0]), _stalls(run, steady[1])
    if not (before and after):
        return step_speed(base, run, steady), list(steady)
    if not _differ(before, after, base.steps.usual):
        # The same stalls must not count in one run alone, only because the other evaluates before them.
        is_uneven = before.rows and after.rows and before.are_steady != after.are_steady
        rows = [before.others, after.others] if is_uneven else list(steady)
        return step_speed(base, run, rows), rows
    speed = step_speed(base, run, [before.others, after.others])
    if not (speed.ratio and speed.measured):
        return step_speed(base, run, steady), list(steady)
    rows = [sorted([*each.others, *each.rows]) for each in (before, after)]
    # A busier machine lengthens a stall, such as the start of a loader's workers, as it does a step.
    old, new = before.seconds / max(1.0, 1 / speed.stretch), after.seconds / max(1.0, speed.stretch)
    own = (speed.own[0] + old, speed.own[1] + new)
    in_stalls, steps = math.hypot(before.error, after.error), speed.ratio
    below = math.hypot((steps.value - steps.low) * speed.own[0], in_stalls)
    above = math.hypot((steps.high - steps.value) * speed.own[0], in_stalls)
    value = own[1] / own[0]
    # The job is no faster than it would be without any stall.
    low = max(value - below / own[0], steps.low * speed.own[0] / (own[0] + before.error))
    ratio = Ratio(value, low, value + above / own[0])
    verdict = speed.verdict if speed.verdict == "inconclusive" else verdict_of(ratio)
    measured = (mean_of(run.points(rows[1])) or 0.0) / (mean_of(base.points(rows[0])) or 1.0)
    return dataclasses.replace(speed, verdict=verdict, ratio=ratio, measured=measured, own=own), rows


def _differ(before: _Stalls, after: _Stalls, step: float) -> bool:
    change = abs(after.seconds - before.seconds)
    is_repeated = len(max(before, after, key=lambda each: each.seconds).rows) > 1
    return is_repeated and change > max(_NOTABLE * step, math.hypot(before.error, after.error))


def _stalls(figures: Figures, steady: Sequence[int]) -> _Stalls | None:
    """Find a run's stalls, or return None if it has no steady step or its waits are not rare."""
    steps = figures.steps
    if not steady:
        return None
    limit = (PAUSE - 1) * statistics.median(steps.seconds[row] / steps.counts[row] for row in steady)
    rows = [
        row
        for row, waited in enumerate(steps.waiting)
        if waited > limit * steps.counts[row]
        and steps.is_training[row]
        and not (steps.warming[row] or steps.profiled[row])
    ]
    others = sorted(set(steady).difference(rows))
    if len(rows) > _MOST_STALLED * len(others):
        return None
    seconds = (mean_of(figures.points([*others, *rows])) or 0.0) - (mean_of(figures.points(others)) or 0.0)
    count = sum(steps.counts[row] for row in (*others, *rows))
    # Stalls at random steps might as well not have come, so each one is a standard error of its own.
    factor = _REGULAR_ERROR if _is_regular(steps, rows) else Z_95
    error = factor * math.hypot(*(steps.waiting[row] for row in rows)) / count
    return _Stalls(rows, others, 2 * (len(steady) - len(others)) > len(rows), seconds, error)


def _is_regular(steps: StepTable, rows: Sequence[int]) -> bool:
    """Whether most of these rows are equally far apart, as the starts of epochs are."""
    done = [0, *itertools.accumulate(steps.counts)]
    marks = [done[row] for row in ([0, *rows] if len(rows) == 2 else rows)]
    gaps = [after - before for before, after in itertools.pairwise(marks)]
    usual = statistics.median_low(gaps) if gaps else 0
    return bool(gaps) and 3 * sum(abs(gap - usual) <= 0.1 * usual for gap in gaps) >= 2 * len(gaps)
