"""Attributes a change in step time to the parts of a step and to operations. Times are per step."""

from __future__ import annotations

import operator
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.model.trace_summary import TraceSummary

_OPERATIONS_SHOWN = 15
_BUSY = ("compute", "communication")


@dataclass(frozen=True)
class Difference:
    """A named figure in the baseline and in the run."""

    name: str
    base: float | None
    run: float | None

    @property
    def change(self) -> float:
        return (self.run or 0.0) - (self.base or 0.0)


@dataclass(frozen=True)
class OperationDifference(Difference):
    """An operation's time per step in the baseline and in the run."""

    kind: str


@dataclass(frozen=True)
class MeanStep:
    """A run's mean steady step."""

    time: float
    compiling: float
    input_wait: float  # 0 where none was measured
    traces: Sequence[TraceSummary]  # of one session, the lowest rank first, each with whole steps


def step_parts(base: MeanStep, run: MeanStep) -> list[Difference]:
    """Split each run's step time into parts. What no clock or trace accounts for is "other"."""
    pair, traced = (base, run), bool(base.traces and run.traces)
    inputs = [step.input_wait for step in pair]
    if traced and not all(inputs):  # only a trace shows some waits, such as one inside a TensorFlow graph
        inputs = [max(step.input_wait, _per_step(step.traces[0], "input")) for step in pair]
    compiling = [min(step.compiling, step.time) for step in pair]
    inputs = [min(wait, step.time - took) for step, wait, took in zip(pair, inputs, compiling, strict=True)]
    parts = {"input": inputs, "compile": compiling}
    rests = [step.time - wait - took for step, wait, took in zip(pair, inputs, compiling, strict=True)]
    if traced:
        in_operations = _in_operations(pair, rests)
        for kind in _BUSY:
            shares = [_per_step(step.traces[0], kind) / (_busy(step) or 1.0) for step in pair]
            parts[kind] = list(map(operator.mul, shares, in_operations))
        rests = list(map(operator.sub, rests, in_operations))
    return [Difference(name, *times) for name, times in {**parts, "other": rests}.items() if any(times)]


def _in_operations(pair: tuple[MeanStep, MeanStep], rests: Sequence[float]) -> list[float]:
    """Estimate from the profiled steps how much of each unprofiled step's ``rests`` is in operations."""
    busy = list(map(_busy, pair))
    as_traced = list(map(min, busy, rests))
    if not all(busy) or any(step.traces[0].device != "cpu" for step in pair):
        return as_traced  # a profiler slows the host, and hardly a device's kernels

    # On a CPU the operations' times vary from one capture to the next, and the gaps between them hardly do.
    gaps, change = list(map(_gaps, pair)), rests[1] - rests[0]
    in_gaps, in_busy = gaps[1] - gaps[0], as_traced[1] - as_traced[0]
    # One part moves against the step only as far as both the gaps and the operations say so.
    other_change = statistics.median([in_gaps, change - in_busy, statistics.median([0.0, in_gaps, change])])
    other = max(rests[0] * gaps[0] / (gaps[0] + busy[0]), -other_change)
    return [max(0.0, rest - each) for rest, each in zip(rests, (other, other + other_change), strict=True)]


def _busy(step: MeanStep) -> float:
    return sum(_per_step(step.traces[0], kind) for kind in _BUSY)


def _gaps(step: MeanStep) -> float:
    trace = step.traces[0]
    explained = _busy(step) + step.compiling + max(step.input_wait, _per_step(trace, "input"))
    return max(0.0, (trace.step_time or 0.0) - explained)


def operation_differences(
    base: MeanStep, run: MeanStep, parts: Sequence[Difference]
) -> list[OperationDifference]:
    """Return the operations, largest change first. Those of one kind add up to that kind's part."""
    if not (base.traces and run.traces):
        return []
    before = _operations(base.traces[0], {part.name: part.base or 0.0 for part in parts})
    after = _operations(run.traces[0], {part.name: part.run or 0.0 for part in parts})
    found = [
        OperationDifference(key[0], before.get(key), after.get(key), key[1]) for key in {*before, *after}
    ]
    return sorted(found, key=lambda each: (-abs(each.change), each.name))[:_OPERATIONS_SHOWN]


def standout_operations(
    operations: Sequence[OperationDifference], compute: Difference
) -> list[OperationDifference]:
    """Return operations that changed more than the rest: a slower machine slows them all alike."""

    def stands_out(operation: OperationDifference) -> bool:
        own, others = operation.base or 0.0, (compute.base or 0.0) - (operation.base or 0.0)
        if others < own / 4:
            return True
        with_the_rest = own * (compute.change - operation.change) / others if others else 0.0
        return (operation.change - with_the_rest) / operation.change > 0.5

    major = (each for each in operations if each.kind == "compute" and each.change / compute.change >= 0.2)
    return list(filter(stands_out, major))


def straggler(base: MeanStep, run: MeanStep) -> tuple[int, float] | None:
    """Return the rank that the others wait for, and how much longer they wait than in the baseline."""
    if len(run.traces) < 2:
        return None
    rank, lag = _lag(run.traces)
    return rank, lag - (_lag(base.traces)[1] if len(base.traces) > 1 else 0.0)


def _lag(traces: Sequence[TraceSummary]) -> tuple[int, float]:
    (least, rank), *others = sorted((_per_step(trace, "communication"), trace.rank) for trace in traces)
    return rank, statistics.median(waited for waited, _ in others) - least


def _per_step(trace: TraceSummary, kind: str) -> float:
    return float(getattr(trace, f"{kind}_time") or 0.0) / trace.steps


def _operations(trace: TraceSummary, parts: dict[str, float]) -> dict[tuple[str, str], float]:
    """Scale operations to their part of a step, since self time is summed over threads and devices."""
    totals: dict[str, float] = defaultdict(float)
    for each in trace.operations:
        totals[each.kind] += each.self_time
    # Add those that the summary left out.
    totals["compute"] += max(0.0, (trace.operation_time or 0.0) - sum(totals.values()))
    return {
        (each.name, each.kind): each.self_time
        * (parts[each.kind] / totals[each.kind] if each.kind in parts else 1 / trace.steps)
        for each in trace.operations
        if each.self_time
    }
