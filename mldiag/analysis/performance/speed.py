"""Whether a job itself has become slower: by its step time, or without steps by its duration."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.analysis.performance.figures import Figures
from mldiag.analysis.performance.machine import Conditions, describe_difference
from mldiag.analysis.performance.machine_share import (
    Block,
    OwnTimes,
    blocks_of,
    mean_conditions,
    one_sided,
    own_times,
)
from mldiag.analysis.performance.ratio import (
    NORMAL,
    Points,
    Ratio,
    SpeedVerdict,
    mean_of,
    ratio_of,
    verdict_of,
)

_NOTABLE = 0.03  # the logarithm of a ratio
_WIDEST_SAME = 1.2  # an interval that reaches further does not show that two runs are equally fast
_NOTABLE_THROTTLING = 0.03
_CROWDED = 1.1  # busy threads for each CPU
_START_UP_NOISE, _DURATION_NOISE = 0.25, 0.02  # seconds; a share


@dataclass(frozen=True)
class Speed:
    verdict: SpeedVerdict = "too_little_data"
    ratio: Ratio | None = None  # without the machine's share
    measured: float | None = None  # the ratio with it
    own: tuple[float, float] = (0.0, 0.0)  # each run's seconds without it
    conditions: tuple[Conditions | None, Conditions | None] = (None, None)
    evidence: str | None = None  # what the machine did, if that matters
    is_machine_measured: bool = False


def step_speed(base: Figures, run: Figures, rows: Sequence[Sequence[int]]) -> Speed:
    pair = (base, run)
    points = [each.points(own) for each, own in zip(pair, rows, strict=True)]
    if not (measured := ratio_of(points[0], points[1])):
        return Speed()
    blocks = [
        blocks_of(f.steps, own, f.machine) if f.machine else [] for f, own in zip(pair, rows, strict=True)
    ]
    own = _own_times(pair, points, blocks)
    return _judged(pair, blocks, own, ratio_of(own.base, own.run, own.error) or measured, measured.value)


def duration_speed(base: Figures, run: Figures) -> Speed:
    """Of the last attempts. A retry may have resumed, so its job took at most as long as all attempts."""
    pair, now = (base, run), time.time()
    spans = [[(a.started_at, a.ended_at or now) for a in each.run.attempts] for each in pair]
    lasts = [own[-1][1] - own[-1][0] for own in spans]
    totals = [sum(max(0.0, end - start) for start, end in own) for own in spans]
    counts = [each.goodput.steps for each in pair]
    if (
        min(lasts) <= 0
        or any(each.run.state != "succeeded" for each in pair)
        or 0 < min(counts) < max(counts)
    ):
        return Speed()
    points = [[(seconds, 1)] for seconds in lasts]
    blocks = [
        [Block(own, each.machine.between(*span[-1]))]
        if each.machine and each.attempt == each.run.attempts[-1]
        else []
        for each, own, span in zip(pair, points, spans, strict=True)
    ]
    own = _own_times(pair, points, blocks)
    before, after = own.base[0][0], own.run[0][0]
    spread = math.exp(
        math.hypot(math.log1p(_START_UP_NOISE / max(before, after)), _DURATION_NOISE, NORMAL * own.error)
    )
    value = after / before
    ratio = Ratio(value, value / spread * lasts[0] / totals[0], value * spread * totals[1] / lasts[1])
    return _judged(pair, blocks, own, ratio, lasts[1] / lasts[0])


def _own_times(
    pair: Sequence[Figures], points: Sequence[Points], blocks: Sequence[Sequence[Block]]
) -> OwnTimes:
    if all(blocks):
        unseen = any(
            each.has_accelerators and each.machine and not each.machine.knows_device for each in pair
        )
        return own_times(blocks[0], blocks[1], unseen)
    (base, one), (run, other) = (
        one_sided(own) if own else (measured, 0.0) for own, measured in zip(blocks, points, strict=True)
    )
    return OwnTimes(base, run, one + other)


def _judged(
    pair: Sequence[Figures], blocks: Sequence[Sequence[Block]], own: OwnTimes, ratio: Ratio, measured: float
) -> Speed:
    before, after = (mean_conditions(each) if each else None for each in blocks)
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
    return Speed(verdict, ratio, measured, means, (before, after), evidence, is_measured)


def _binding_limit(pair: Sequence[Figures], conditions: Sequence[Conditions]) -> str | None:
    """Describes a changed CPU limit that a run has reached. What it would do with more cannot be known."""
    before, after = (each.cpu_limit for each in pair)
    if not (before and after) or before == after:
        return None
    is_reached = any(
        each.throttled > _NOTABLE_THROTTLING or each.busy_threads > _CROWDED * limit >= _CROWDED
        for each, limit in zip(conditions, (before, after), strict=True)
    )
    return f"the CPU limit was {before:g} for the base and {after:g} for the run" if is_reached else None
