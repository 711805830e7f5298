"""Decides whether a job itself has become slower, by its step time or else by its duration."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.analysis.performance import machine_share
from mldiag.analysis.performance.figures import Figures
from mldiag.analysis.performance.machine import MachineLoad, describe_difference
from mldiag.analysis.performance.machine_share import CorrectedTimes, LoadBlock, blocks_of
from mldiag.analysis.performance.ratio import Z_95, Points, Ratio, SpeedVerdict, mean_of, ratio_of, verdict_of

_NOTABLE = 0.03  # the logarithm of a ratio
_WIDEST_SAME = 1.2  # an interval that reaches further does not show that two runs are equally fast
_NOTABLE_THROTTLING = 0.03
_CROWDED = 1.1  # busy threads for each CPU
_START_UP_NOISE, _DURATION_NOISE = 0.25, 0.02  # seconds; a share


@dataclass(frozen=True)
class SpeedResult:
    """How a run's speed compares with its baseline's."""

    verdict: SpeedVerdict = "too_little_data"
    ratio: Ratio | None = None  # without the machine's share
    measured: float | None = None  # the ratio with it
    own: tuple[float, float] = (0.0, 0.0)  # each run's seconds without it
    conditions: tuple[MachineLoad | None, MachineLoad | None] = (None, None)
    evidence: str | None = None  # what the machine did, if that matters
    is_machine_measured: bool = False

    @property
    def stretch(self) -> float:
        """The factor by which the machine slowed the run more than the baseline."""
        return self.measured / self.ratio.value if self.measured and self.ratio else 1.0


def step_speed(base: Figures, run: Figures, rows: Sequence[Sequence[int]]) -> SpeedResult:
    pair = (base, run)
    points = [each.points(own) for each, own in zip(pair, rows, strict=True)]
    if not (measured := ratio_of(points[0], points[1])):
        return SpeedResult()
    blocks = [blocks_of(f.steps, r, f.machine) if f.machine else [] for f, r in zip(pair, rows, strict=True)]
    own = _own_times(pair, points, blocks)
    return _speed_of(pair, blocks, own, ratio_of(own.base, own.run, own.error) or measured, measured.value)


def duration_speed(base: Figures, run: Figures) -> SpeedResult:
    """Compare the last attempts' durations. A retry may have resumed, so all attempts bound it."""
    pair, now = (base, run), time.time()
    spans = [[(a.started_at, a.ended_at or now) for a in each.run.attempts] for each in pair]
    lasts = [own[-1][1] - own[-1][0] for own in spans]
    totals = [sum(max(0.0, end - start) for start, end in own) for own in spans]
    counts = [each.goodput.steps for each in pair]
    both_succeeded = all(each.run.state == "succeeded" for each in pair)
    if min(lasts) <= 0 or not both_succeeded or 0 < min(counts) < max(counts):
        return SpeedResult()
    points = [[(seconds, 1)] for seconds in lasts]
    blocks = [
        [LoadBlock(own, each.machine.between(*span[-1]))]
        if each.machine and each.attempt == each.run.attempts[-1]
        else []
        for each, own, span in zip(pair, points, spans, strict=True)
    ]
    own = _own_times(pair, points, blocks)
    before, after = own.base[0][0], own.run[0][0]
    start_up = math.log1p(_START_UP_NOISE / max(before, after))
    spread = math.exp(math.hypot(start_up, _DURATION_NOISE, Z_95 * own.error))
    value = after / before
    ratio = Ratio(value, value / spread * lasts[0] / totals[0], value * spread * totals[1] / lasts[1])
    return _speed_of(pair, blocks, own, ratio, lasts[1] / lasts[0])


def _own_times(
    pair: Sequence[Figures], points: Sequence[Points], blocks: Sequence[Sequence[LoadBlock]]
) -> CorrectedTimes:
    if all(blocks):
        unseen = any(f.has_accelerators and f.machine and not f.machine.knows_device for f in pair)
        return machine_share.own_times(blocks[0], blocks[1], unseen)
    (base, one), (run, other) = (
        machine_share.one_sided(own) if own else (measured, 0.0)
        for own, measured in zip(blocks, points, strict=True)
    )
    return CorrectedTimes(base, run, one + other)


def _speed_of(
    pair: Sequence[Figures],
    blocks: Sequence[Sequence[LoadBlock]],
    own: CorrectedTimes,
    ratio: Ratio,
    measured: float,
) -> SpeedResult:
    before, after = (machine_share.mean_conditions(each) if each else None for each in blocks)
    verdict = verdict_of(ratio)
    delayed = max(each.delay if each else 0.0 for each in (before, after))
    matters = max(abs(math.log(ratio.value / measured)), own.error, delayed / 3) > _NOTABLE
    evidence = describe_difference(before, after) if matters else None
    if matters and verdict in ("same", "too_little_data") and max(ratio.high, 1 / ratio.low) > _WIDEST_SAME:
        verdict = "inconclusive"
    is_measured = own.is_measured
    if verdict != "same" and before and after and (change := _binding_limit(pair, (before, after))):
        verdict, evidence = "inconclusive", f"{change}; {describe_difference(before, after)}"
        is_measured = False
    means = (mean_of(own.base) or 0.0, mean_of(own.run) or 0.0)
    return SpeedResult(verdict, ratio, measured, means, (before, after), evidence, is_measured)


def _binding_limit(pair: Sequence[Figures], conditions: Sequence[MachineLoad]) -> str | None:
    """Describe a changed CPU limit that a run reached, since its speed without it is unknown."""
    before, after = (each.cpu_limit for each in pair)
    if not (before and after) or before == after:
        return None
    is_reached = any(
        each.throttled > _NOTABLE_THROTTLING or each.busy_threads > _CROWDED * limit >= _CROWDED
        for each, limit in zip(conditions, (before, after), strict=True)
    )
    return f"the CPU limit was {before:g} for the base and {after:g} for the run" if is_reached else None
