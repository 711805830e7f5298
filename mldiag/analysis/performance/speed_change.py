"""Decides whether a run's speed stands out in its task's history, and says what was new in that run.

The verdict and the ratio are those of the comparison with the last good run. That sees only the noise within
two runs, so a change must also be larger than the task's usual variation from one run to the next.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from mldiag.analysis.performance.baselines import Baselines
from mldiag.analysis.performance.changes import summarize_changes
from mldiag.analysis.performance.comparison import Comparison
from mldiag.analysis.performance.lasting_changes import lasting_changes
from mldiag.model import names
from mldiag.store.run import Run

Mark = Literal["slower", "faster", "same", "usual", "not_comparable", "inconclusive", "unknown"]
Measure = Literal["step_time", "duration"]

_EARLIER_RUNS, _ENOUGH_RUNS = 10, 4
_SET_UPS_READ = 3
_MAX_CHANGES = 5
_STANDARD_ERRORS = 3 * 1.4826  # three of them, as a multiple of the median deviation
# The least factor that stands out, with enough earlier runs and without.
_LEAST = {"step_time": (1.05, 1.1), "duration": (1.2, 1.5)}
_LEAST_SECONDS = 1.0  # of a change in duration. Starting a process can vary by nearly as much.
# Earlier step times include the machine's share, which a comparison leaves out, so they may vary far more.
_ALWAYS_IN_STEP_TIME = 1.3
# Identical jobs with such quick steps, timed so briefly, have differed by half on an idle machine.
_QUICK_STEP, _BRIEF_SECONDS, _LEAST_IF_BRIEF = 0.005, 2.0, 2.0


@dataclass(frozen=True)
class SpeedChange:
    """How a run differs from the last good run of its task."""

    mark: Mark = "unknown"  # "usual" is a change that is within the task's usual variation
    ratio: float | None = None  # its time over the last good run's, without the machine's share
    measure: Measure | None = None
    base: str | None = None  # the id of the last good run
    note: str | None = None  # why the runs are not comparable, or what the machine did
    changes: list[str] = field(default_factory=list)  # in the set-up, unless the speed is as usual


def speed_change(baselines: Baselines) -> tuple[SpeedChange, float]:
    """Judges a run that has ended. Also returns the last good run's start, or 0. Raises StoreError."""
    run = baselines.run
    earlier = list(itertools.islice(baselines.lineage.good_runs_before(run), _EARLIER_RUNS))
    if run.state != "succeeded" and earlier:
        return SpeedChange(base=earlier[0].id, changes=_changes(run, earlier)), earlier[0].started_at
    if not (earlier and (found := baselines.compare_speed())):
        return SpeedChange(), 0.0
    comparison, base = found
    earlier = [each for each in earlier if each.started_at <= base.started_at]
    ratio = comparison.step_time_ratio or comparison.duration_ratio
    measure, mark = _measure(comparison), _mark(comparison, earlier)
    note = comparison.machine if comparison.comparable else comparison.notes[0]
    changes = [] if mark in ("same", "usual") else _changes(run, earlier)
    ratio = None if mark in ("unknown", "inconclusive") else ratio
    return SpeedChange(mark, ratio, measure if ratio else None, base.id, note, changes), base.started_at


def mark_of(baselines: Baselines, comparison: Comparison) -> Mark:
    """Judges a comparison with the last good run as ``speed_change`` does. Raises StoreError."""
    earlier: list[Run] = []
    if comparison.base and comparison.verdict in ("slower", "faster"):
        good = itertools.islice(baselines.lineage.good_runs_before(baselines.run), _EARLIER_RUNS)
        earlier = [each for each in good if each.started_at <= comparison.base.started_at]
    return _mark(comparison, earlier)


def _measure(comparison: Comparison) -> Measure:
    return "step_time" if comparison.step_time_ratio else "duration"


def _mark(comparison: Comparison, earlier: Sequence[Run]) -> Mark:
    verdict, ratio = comparison.verdict, comparison.step_time_ratio or comparison.duration_ratio or 1.0
    if not comparison.comparable:
        return "not_comparable"
    if verdict == "slower" or verdict == "faster":
        measure = _measure(comparison)
        if (
            measure == "duration"
            and earlier
            and abs(ratio - 1) * _time_of(earlier[0], measure) < _LEAST_SECONDS
        ):
            return "usual"
        if measure == "step_time" and _is_brief(comparison) and max(ratio, 1 / ratio) < _LEAST_IF_BRIEF:
            return "usual"
        return verdict if abs(math.log(ratio)) > _usual_variation(measure, earlier) else "usual"
    return verdict if verdict == "same" or verdict == "inconclusive" else "unknown"


def _is_brief(comparison: Comparison) -> bool:
    runs = filter(None, (comparison.run, comparison.base))
    times = ((each.rates.step_time or 0.0, each.steps_compared) for each in runs)
    return all(step < _QUICK_STEP and step * steps < _BRIEF_SECONDS for step, steps in times)


def _usual_variation(measure: Measure, earlier: Sequence[Run]) -> float:
    """Returns the logarithm of the factor by which one good run may differ from the next by chance."""
    times = [time for run in earlier if 0 < (time := _time_of(run, measure)) < math.inf]
    if len(times) < _ENOUGH_RUNS:
        return math.log(_LEAST[measure][1])
    # Between neighbours, so that an earlier lasting change does not count as noise.
    jumps = (abs(math.log(one / other)) for one, other in itertools.pairwise(times))
    usual = max(math.log(_LEAST[measure][0]), _STANDARD_ERRORS * statistics.median_low(jumps))
    return min(usual, math.log(_ALWAYS_IN_STEP_TIME)) if measure == "step_time" else usual


def _time_of(run: Run, measure: Measure) -> float:
    if measure == "step_time":
        return run.last_metrics.get(names.STEP_TIME, 0.0)
    return (run.ended_at or 0.0) - run.attempts[-1].started_at


def _changes(run: Run, earlier: Sequence[Run]) -> list[str]:
    set_ups = [each.info() for each in earlier[:_SET_UPS_READ]]
    return summarize_changes(lasting_changes(run.info(), set_ups), _MAX_CHANGES)
