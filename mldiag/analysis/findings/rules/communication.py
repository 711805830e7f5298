"""Finds communication that no computing hides. What only some ranks spend is a wait for a slow rank."""

from __future__ import annotations

from collections.abc import Sequence

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.traced import describe_whole, trace_of, traced_devices
from mldiag.analysis.findings.waste import is_worth_fixing, rarer_by
from mldiag.model.findings import Finding, speedup_without
from mldiag.model.number_text import describe_time
from mldiag.model.step_parts import COMMUNICATION, MODEL_PARTS, RankTime
from mldiag.model.trace_summary import Operation

_LEAST_SHARE = 0.15
_TARGET = 0.1
_MEANS = {
    "torch": "accumulate {} batches under no_sync(), use a larger batch, or send gradients in 16 bits",
    None: "accumulate {} batches for each exchange, use a larger batch, or exchange in 16 bits",
}


def find(measurements: Measurements) -> list[Finding]:
    # Samples cannot tell a GPU that waits for its peers from one that computes, and a trace can.
    times = [each.time for each in traced_devices(measurements)] or [
        each.recurring() for each in measurements.ranks
    ]
    if not times:
        return []
    least = min(times, key=lambda each: each.share(COMMUNICATION))
    share = least.share(COMMUNICATION) - _wait_for_other_ranks(times, measurements.ranks)
    if share < _LEAST_SHARE or not is_worth_fixing(least, share):
        return []
    summary = f"{share:.0%} of {describe_whole(least)} is communication that no computing hides."
    means = _MEANS.get(least.framework, _MEANS[None]).format(rarer_by(share, _TARGET))
    advice = f"Exchange less for the same work: {means}."
    collective = _collective(measurements, least)
    if collective and "sendrecv" in collective.name.lower():  # activations, and not gradients
        advice = "Start each exchange earlier, so that computing hides it, or send its values in 16 bits."
    evidence = _evidence(measurements, times, least, share)
    speedup = speedup_without(share) if least.steps else None
    return [Finding(COMMUNICATION, summary, advice, share, None, None, speedup, evidence, least.source)]


def _collective(measurements: Measurements, time: RankTime) -> Operation | None:
    """Returns the costliest collective in a rank's trace."""
    trace = trace_of(measurements, time.rank)
    return next((each for each in (trace.operations if trace else ()) if each.kind == COMMUNICATION), None)


def _wait_for_other_ranks(measured: Sequence[RankTime], sampled: Sequence[RankTime]) -> float:
    """Returns the share by which the samples show a rank without a trace to be held up more than the rest."""
    held_up = {each.rank: 1 - each.share(COMMUNICATION, *MODEL_PARTS) for each in sampled}
    among_measured = [held_up[each.rank] for each in measured if each.rank in held_up]
    return max(held_up.values()) - max(among_measured) if among_measured else 0.0


def _evidence(
    measurements: Measurements, times: Sequence[RankTime], least: RankTime, share: float
) -> list[str]:
    facts = []
    if least.steps:
        step = least.seconds / least.steps
        facts.append(f"It takes {describe_time(share * step)} of a step of {describe_time(step)}.")
    if collective := _collective(measurements, least):
        took = describe_time(collective.self_time)
        facts.append(f"{collective.name} runs {collective.count} times in the trace, for {took}.")
    if len(times) > 1:
        most = max(each.share(COMMUNICATION) for each in times)
        facts.append(f"This is the least of {len(times)} ranks, and the most is {most:.0%}.")
    else:
        facts.append(f"Only rank {least.rank} was measured, so this may include its wait for a slower rank.")
    return facts
