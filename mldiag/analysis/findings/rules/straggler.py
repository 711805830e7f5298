"""Finds the rank that the others wait for, unless a finding of another kind names it and the cause."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.traced import describe_whole
from mldiag.analysis.findings.waste import is_worth_fixing, waste_in
from mldiag.model import step_parts as parts
from mldiag.model.findings import Finding, describe_place, speedup_without
from mldiag.model.number_text import describe_time
from mldiag.model.step_parts import COMMUNICATION, RankTime

_KINDS_OF_THEIR_OWN = (parts.INPUT, parts.PYTHON, parts.COMPILE, parts.CHECKPOINT, parts.EVALUATION)


def find(measurements: Measurements) -> list[Finding]:
    named = {waste.rank for part in _KINDS_OF_THEIR_OWN if (waste := waste_in(measurements, part))}
    # Samples cannot tell a GPU that waits for its peers from one that computes, and a trace can.
    traced = [trace.time for trace in measurements.traces if trace.time and trace.time.device != "cpu"]
    sampled = [each.recurring() for each in measurements.ranks]
    found = _straggler(measurements, sampled) or _straggler(measurements, traced)
    return [found] if found and found.rank not in named else []


def _straggler(measurements: Measurements, times: Sequence[RankTime]) -> Finding | None:
    if len(times) < 2:
        return None
    slow = min(times, key=lambda each: each.share(COMMUNICATION))
    others = [each for each in times if each is not slow]

    def extra(*chosen: str) -> float:
        """Returns how much longer the slow rank is in these parts, as a share of its step."""
        usual = statistics.median(each.share(*chosen) * _step(each) for each in others)
        return slow.share(*chosen) - usual / (_step(slow) or 1.0)

    # Both must agree: ranks also wait for one that is being profiled, and those steps are not in its samples.
    own = [part for part in parts.PARTS if part != COMMUNICATION]
    share = min(-extra(COMMUNICATION), extra(*own))
    if not is_worth_fixing(slow, share):
        return None
    part = max(own, key=extra)
    is_model = extra(*parts.MODEL_PARTS) >= extra(part)
    hotspot = None if is_model else next((each for each in slow.hotspots if each.part == part), None)
    cause = "computing" if is_model else parts.PARTS[part]
    place = f", in {describe_place(hotspot.where)}" if hotspot else ""
    longer = describe_time((extra(*parts.MODEL_PARTS) if is_model else extra(part)) * _step(slow))
    whole = describe_whole(slow)
    summary = (
        f"{share:.0%} of {whole} waits for rank {slow.rank}, which spends {longer} more on {cause}{place}."
    )
    waiting = statistics.median(each.share(COMMUNICATION) for each in others)
    evidence = [
        f"The others spend {waiting:.0%} of their time communicating, and it {slow.share(COMMUNICATION):.0%}."
    ]
    host = measurements.host_of(slow.rank)
    machine = f"its machine, {host.name}," if host and len(measurements.hosts) > 1 else "its device or CPU"
    advice = (
        f"Give all ranks batches of one size and length. If they have them, {machine} is slow or shared."
        if is_model
        else "Spread that work over all ranks, or move it out of the step."
    )
    where = hotspot.where if hotspot else None
    return Finding(
        "straggler", summary, advice, share, slow.rank, where, speedup_without(share), evidence, slow.source
    )


def _step(time: RankTime) -> float:
    return time.seconds / (time.steps or 1)
