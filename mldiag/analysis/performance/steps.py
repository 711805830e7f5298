"""Lays out an attempt's timed steps in order, with the other activities that went on between them."""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
import operator
import re
import statistics
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mldiag.analysis.performance.recorded import AttemptTimings, TimeSpan
from mldiag.model import names
from mldiag.model.steady import PAUSE, pauses_recur, warm_up_steps
from mldiag.store.profiles import profiled
from mldiag.store.series import LONGEST_COVERED_SPAN, Series

EVALUATION, CHECKPOINTS, OTHER = "evaluation", "checkpoints", "other"
# Where activities overlap, the time counts for the first in this list.
ACTIVITIES = (names.PROFILER, CHECKPOINTS, EVALUATION, names.COMPILING, names.INPUT_WAIT, OTHER)
_PHASES = {
    CHECKPOINTS: re.compile("checkpoint|ckpt|sav(e|ing)|export", re.IGNORECASE),
    EVALUATION: re.compile("eval|(?<![a-z])(val|valid|test)(?![a-z])|validat|testing", re.IGNORECASE),
    names.COMPILING: re.compile("compil", re.IGNORECASE),
    names.INPUT_WAIT: re.compile("input|data|(next|get|fetch|load).?batch", re.IGNORECASE),
}
_MIN_PAUSES = 5
_NOTABLE_COMPILING = 0.1  # of the rest of its step


@dataclass(frozen=True)
class StepTable:
    """An attempt's step times, as parallel columns with one row for each recorded point.

    A point covers ``counts`` steps. Its slot runs from the previous point's end to its own. ``during`` has
    each activity's seconds in each slot, and in one more after the last point.
    """

    timing: str | None  # "host", "device", or "recorded" by the script
    numbers: Sequence[int]
    ends: Sequence[float]
    counts: Sequence[int]
    seconds: Sequence[float]  # of all the point's steps
    during: dict[str, array[float]]
    compiling: Sequence[float]  # the part of those seconds spent compiling
    waiting: Sequence[float]  # the part spent waiting for input
    own: Sequence[float]  # the rest of them
    usual: float  # the mean of ``own`` for one step
    warming: list[bool]
    profiled: list[bool]
    is_training: list[bool]  # not inside an evaluation or a checkpoint
    pauses: frozenset[int]  # points far slower than usual, for no recorded reason
    pauses_recur: bool
    restarts: list[int]  # points at which the job went back to a checkpoint

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def paused(self) -> float:
        """The time that pauses add to the mean step, if there are too many of them to be chance."""
        if len(self.pauses) < _MIN_PAUSES:
            return 0.0
        return sum(self.own[row] - self.usual * self.counts[row] for row in self.pauses) / sum(self.counts)

    def first_runs(self, rows: Sequence[int]) -> float:
        """Return the extra time of the points that compiled, since a program's first run loads it."""
        compiled = {row for row in rows if self.compiling[row] > _NOTABLE_COMPILING * self.own[row]}
        others = [self.own[row] / self.counts[row] for row in rows if row not in compiled]
        usual = statistics.fmean(others) if others else math.inf
        return max(0.0, sum(self.own[row] - usual * self.counts[row] for row in compiled))

    def steady(self, with_pauses: bool = False) -> list[int]:
        """Return the rows that show the job's speed: no warm-up, profiling, evaluation or checkpoint."""
        rows = [
            row
            for row in range(len(self))
            if self.is_training[row]
            and not (self.warming[row] or self.profiled[row])
            and (with_pauses or self.pauses_recur or row not in self.pauses)
        ]
        evaluation, checkpoints = self.during[EVALUATION], self.during[CHECKPOINTS]
        clear = [row for row in rows if not (evaluation[row] or checkpoints[row])]
        return clear if 2 * len(clear) >= len(rows) else rows  # a phase is no part of a step's time anyway


def measured_steps(recorded: AttemptTimings, may_be_asynchronous: bool) -> StepTable:
    """Return the steps as mldiag timed them: on the device if that covers half, else on the host."""
    groups = (group for group in names.TIMING_GROUPS if (group, names.HOST_STEP_TIME) in recorded.series)
    group = next(groups, names.TIMING)
    host, device = (
        recorded.series.get((group, name), Series(name))
        for name in (names.HOST_STEP_TIME, names.DEVICE_STEP_TIME)
    )
    gaps = (after - before for before, after in itertools.pairwise(device.steps))
    covered = sum(gap for gap in gaps if 0 < gap <= LONGEST_COVERED_SPAN)
    if device and 2 * covered >= len(host):
        return _steps(recorded, device, "device", False)
    return _steps(recorded, host, "host" if host else None, may_be_asynchronous)


def steps_to_compare(recorded: AttemptTimings, measured: StepTable) -> StepTable:
    """Prefer a step time that the script records itself, as the charts do."""
    own = recorded.series.get((names.USER, names.STEP_TIME))
    own = own or (None if measured else recorded.named(names.STEP_TIME))
    return _steps(recorded, own, "recorded", False) if own else measured


def _steps(
    recorded: AttemptTimings, series: Series, timing: str | None, may_be_asynchronous: bool
) -> StepTable:
    rows = [row for row, value in enumerate(series.values) if 0 <= value < math.inf]
    rows.sort(key=series.times.__getitem__)
    numbers = array("q", map(series.steps.__getitem__, rows))
    ends, values = (array("d", map(column.__getitem__, rows)) for column in (series.times, series.values))
    counts = [1] * len(rows) if timing == "recorded" else list(_counts(numbers, ends, values))
    seconds = array("d", map(operator.mul, values, counts))
    phases = list(_phases(recorded.phases, ends, seconds))
    during, is_training = _by_slot(_exclusive(phases, recorded.spent), ends), _outside(phases, ends, seconds)
    if timing != "recorded" and (loading := [p for p in phases if p.name == names.INPUT_WAIT]):
        # The clock leaves every phase out of a step, but a slower loader does slow the job.
        marked = _by_slot(_exclusive(loading, {}), ends)[names.INPUT_WAIT]
        seconds[1:] = array("d", map(operator.add, seconds[1:], marked[1:]))
    compiling, waiting = _within_steps(during, numbers, ends, seconds, timing == "recorded")
    own = array("d", (max(0.0, a - b - c) for a, b, c in zip(seconds, compiling, waiting, strict=True)))
    restarts = _restarts(numbers)
    warming = _warming(counts, restarts)
    slowed = profiled(numbers, recorded.rank, recorded.captures)
    slowed = [
        # A point of several steps may hold a capture's end.
        is_slowed or (count > 1 and before) or bool(in_profiler)
        for is_slowed, before, count, in_profiler in zip(
            slowed, [False, *slowed], counts, during[names.PROFILER], strict=False
        )
    ]
    plain = [row for row in range(len(rows)) if is_training[row] and not (warming[row] or slowed[row])]
    typical = plain or range(len(rows))
    limit = PAUSE * statistics.median([values[row] for row in typical] or [0.0])
    pauses = frozenset(row for row in plain if own[row] > limit * counts[row])
    paused_share = sum(own[row] for row in pauses) / (sum(own[row] for row in plain) or 1.0)
    recur = pauses_recur(len(pauses), len(plain), paused_share, may_be_asynchronous)
    usual_rows = [row for row in typical if recur or row not in pauses]
    usual = sum(own[row] for row in usual_rows) / max(1, sum(counts[row] for row in usual_rows))
    times, flags = (seconds, during, compiling, waiting, own, usual), (warming, slowed, is_training)
    return StepTable(timing, numbers, ends, counts, *times, *flags, pauses, recur, restarts)


def _within_steps(
    during: Mapping[str, array[float]],
    numbers: Sequence[int],
    ends: Sequence[float],
    seconds: Sequence[float],
    is_sampled: bool,
) -> tuple[array[float], array[float]]:
    """Return each point's compile and input time, less what fits in its slot outside its steps.

    ``is_sampled`` says that a point is one step, however many its slot holds.
    """
    compiling, waiting = (during[name][: len(ends)] for name in (names.COMPILING, names.INPUT_WAIT))
    apart = [during[name] for name in (CHECKPOINTS, EVALUATION, OTHER) if any(during[name])]
    for row in range(1, len(ends)):
        if compiling[row] or waiting[row]:
            held = max(1, numbers[row] - numbers[row - 1]) if is_sampled else 1
            slot = ends[row] - ends[row - 1] - sum(column[row] for column in apart)
            beside = max(0.0, slot / held - seconds[row])
            for column in (compiling, waiting):
                spent = column[row] / held
                column[row], beside = max(0.0, spent - beside), max(0.0, beside - spent)
    return compiling, waiting


def _counts(numbers: Sequence[int], ends: Sequence[float], values: Sequence[float]) -> Iterator[int]:
    """Yield how many steps each value averages: those since the last, unless the counter jumped."""
    for row, value in enumerate(values):
        gap = numbers[row] - numbers[row - 1] if row else 1
        yield gap if gap > 1 and value * gap <= 1.01 * (ends[row] - ends[row - 1]) + 1e-3 else 1


def _phases(
    phases: Iterable[TimeSpan], ends: Sequence[float], seconds: Sequence[float]
) -> Iterator[TimeSpan]:
    """Name phases by activity. One that spans whole steps counts only as evaluation or checkpoint."""
    for phase in phases:
        activity = next((name for name, words in _PHASES.items() if words.search(phase.name)), OTHER)
        first = bisect.bisect_right(ends, phase.start)
        rows = range(first, min(len(ends), first + 2))
        holds_steps = any(phase.start <= ends[r] - seconds[r] / 2 and ends[r] <= phase.end for r in rows)
        if not holds_steps or (activity in (EVALUATION, CHECKPOINTS) and "train" not in phase.name.lower()):
            yield phase._replace(name=activity)


def _outside(phases: Iterable[TimeSpan], ends: Sequence[float], seconds: Sequence[float]) -> list[bool]:
    outside = [True] * len(ends)
    for phase in phases:
        for row in range(bisect.bisect_right(ends, phase.start), bisect.bisect_right(ends, phase.end)):
            outside[row] = outside[row] and ends[row] - seconds[row] / 2 < phase.start
    return outside


def _exclusive(
    phases: Sequence[TimeSpan], spent: Mapping[str, tuple[array[float], array[float]]]
) -> Iterator[TimeSpan]:
    """Yield the activities as sorted spans that do not overlap."""
    of_phases = sorted([*((p.start, 1, p.name) for p in phases), *((p.end, -1, p.name) for p in phases)])
    of_spent = [
        zip(array("d", sorted(moments)), itertools.repeat(change), itertools.repeat(name))
        for name, starts_and_ends in spent.items()
        for moments, change in zip(starts_and_ends, (1, -1), strict=True)
    ]
    edges = heapq.merge(of_phases, *of_spent)
    under_way: Counter[str] = Counter()
    for (at, change, name), (until, _, _) in itertools.pairwise(edges):
        under_way[name] += change
        if until > at and (activity := next((each for each in ACTIVITIES if under_way[each]), None)):
            yield TimeSpan(at, until, activity)


def _by_slot(spans: Iterable[TimeSpan], ends: Sequence[float]) -> dict[str, array[float]]:
    during = {name: array("d", [0.0]) * (len(ends) + 1) for name in ACTIVITIES}
    for start, end, name in spans:
        row = bisect.bisect_right(ends, start)
        while start < end:
            until = min(end, ends[row]) if row < len(ends) else end
            during[name][row] += until - start
            start, row = until, row + 1
    return during


def _restarts(numbers: Sequence[int]) -> list[int]:
    """Find rollbacks. A return to the first step is a new epoch, and frequent ones are two loops."""
    rows = [row for row in range(1, len(numbers)) if numbers[0] < numbers[row] < numbers[row - 1]]
    return rows if 10 * len(rows) <= len(numbers) else []


def _warming(counts: Sequence[int], restarts: Sequence[int]) -> list[bool]:
    warming = []
    for first, last in itertools.pairwise([0, *restarts, len(counts)]):
        left = warm_up_steps(sum(counts[first:last]))
        for count in counts[first:last]:
            warming.append(left > 0)
            left -= count
    return warming
