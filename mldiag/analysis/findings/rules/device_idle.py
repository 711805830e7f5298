"""Finds a GPU or TPU that waits for the host, for a reason that no finding of another kind reports."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.traced import describe_whole, trace_of
from mldiag.analysis.findings.waste import LIKE_THE_WORST, is_worth_fixing, main_place, waste_in
from mldiag.model import step_parts as parts
from mldiag.model.findings import Finding, describe_place, speedup_without
from mldiag.model.number_text import describe_time
from mldiag.model.step_parts import COMMUNICATION, FRAMEWORK, LAUNCH, SAMPLES, SYNC, TRACE, RankTime
from mldiag.model.trace_summary import DeviceWork, TraceSummary

_LEAST_SHARE = 0.15
_SMALL_KERNEL = 25e-6  # in seconds. A host needs about as long to launch one.
_KINDS_OF_THEIR_OWN = (parts.INPUT, parts.PYTHON, parts.COMPILE)
_REASONS = {
    LAUNCH: "the host is launching its next work",
    SYNC: "it follows waits that the script forces",
    FRAMEWORK: "the host runs Python outside any operation",
    parts.PYTHON: "the host runs your own Python",
    parts.INPUT: "the host waits for input",
    parts.COMPILE: "the host compiles",
}
_FEWER_LAUNCHES = {
    "torch": 'use a larger batch, or torch.compile(model, mode="reduce-overhead") or CUDA graphs',
    "jax": "put the whole step in one jax.jit, or use a larger batch",
    "tensorflow": "put the whole step in one tf.function with jit_compile=True, or use a larger batch",
}
_READS = {"torch": ".item(), .cpu() or printing a tensor", "tensorflow": ".numpy() or printing a tensor"}


def find(measurements: Measurements) -> list[Finding]:
    times = [each for each in measurements.ranks if each.device != "cpu" and each.device_idle is not None]
    reported = [part for part in _KINDS_OF_THEIR_OWN if waste_in(measurements, part)]
    reasons = [part for part in _REASONS if part not in reported]
    if not times:  # the samples could not see the device, but a trace can
        times = [trace.time for trace in measurements.traces if trace.time and trace.device != "cpu"]
        if reported:  # without Python's stacks, a trace cannot tell that time from the framework's
            reasons.remove(FRAMEWORK)
    elif times[0].source == SAMPLES:
        reasons = [LAUNCH, SYNC, FRAMEWORK]  # samples of the others also hold what happened only once
    if not times:
        return []
    time, share, rank = _choose_rank(times, reasons)
    trace = trace_of(measurements, time.rank)
    if time.source == SAMPLES and trace:
        share -= _staging_share(trace)
    if share < _LEAST_SHARE or (time.source == SAMPLES and not is_worth_fixing(time, share)):
        return []
    reason = max(reasons, key=time.share)
    where = main_place(time, reason)
    why, advice = _explain(reason, time, trace)
    place = (f", in {describe_place(where)}" if where else "") + ("" if rank is None else f", on rank {rank}")
    summary = f"The {time.device.upper()} is idle for {share:.0%} of {describe_whole(time)}{why}{place}."
    speedup = speedup_without(share) if time.steps else None
    evidence = _evidence(time, trace, reasons)
    return [Finding("device_idle", summary, advice, share, rank, where, speedup, evidence, time.source)]


def _choose_rank(times: Sequence[RankTime], reasons: Sequence[str]) -> tuple[RankTime, float, int | None]:
    """Returns the rank's time to describe, the share to report, and the rank if it alone is concerned."""
    *others, worst = sorted(times, key=lambda each: each.share(*reasons))
    share = worst.share(*reasons)
    usual = others[len(others) // 2] if others else worst
    if usual.share(*reasons) >= LIKE_THE_WORST * share:
        return worst, statistics.fmean(each.share(*reasons) for each in times), None
    if usual.share(COMMUNICATION) - worst.share(COMMUNICATION) > (share - usual.share(*reasons)) / 2:
        return usual, usual.share(*reasons), None  # the rest is the finding about a slow rank
    return worst, share, worst.rank


def _staging_share(trace: TraceSummary) -> float:
    """Returns the share in which the device waits for the host's half of a copy, a finding of its own."""
    if not (trace.time and trace.device_work):
        return 0.0
    on_device = sum(each.seconds for each in trace.device_work.copies)
    return max(0.0, trace.time.share(parts.COPIES) - on_device / (trace.time.seconds or 1.0))


def _explain(reason: str, time: RankTime, trace: TraceSummary | None) -> tuple[str, str]:
    """Returns how the summary goes on, and the advice."""
    work = (trace and trace.device_work) or DeviceWork()
    steps = trace.steps if trace else 0
    if not time.steps and not _has_small_kernels(work):
        return (
            ", waiting for the host",
            "The trace marks no steps, and may show the start-up: trace a few steady steps.",
        )
    if reason == SYNC:
        count = (
            f"The script waits {work.waits / steps:.0f} times in a step"
            if steps and work.waits >= 2 * steps
            else "The script waits"
        )
        reads = _READS.get(time.framework or "", "float(), .item() or printing an array")
        advice = (
            f"{count}, as {reads} does: keep such values on the device, and read them together every few "
            "steps."
        )
        return ", after waits that the script forces", advice
    if reason == LAUNCH and work.host_operation:
        why = f", waiting for long operations on the host, most of all {work.host_operation}"
        return (
            why,
            "If they work on CPU tensors, move those to the device, or the work to a loader's workers.",
        )
    if reason == LAUNCH:
        means = _FEWER_LAUNCHES.get(time.framework or "", "use a larger batch, or compile the step")
        count = (
            f"A step launches {work.kernels / steps:,.0f} kernels"
            if steps and work.kernels
            else "Launch fewer kernels"
        )
        if _has_small_kernels(work):
            size = f"{work.kernel_time / work.kernels * 1e6:.0f} µs"
            why = f", as its kernels, of {size} on average, are too small for the host to launch in time"
        else:
            why = ", waiting for the host to launch its work"
        return why, f"{count}: {means}."
    if reason != FRAMEWORK:
        return (
            f", while {_REASONS[reason]}",
            "Move that work out of the step, or do it while the device computes.",
        )
    if time.source == TRACE:
        advice = "Run the job under mldiag, or trace it with Python's stacks, to see the function."
    else:
        advice = "Log and run the trainer's callbacks less often, or use a larger batch."
    return ", waiting for the host, which runs Python outside any operation", advice


def _has_small_kernels(work: DeviceWork) -> bool:
    return work.kernels > 0 and work.kernel_time / work.kernels < _SMALL_KERNEL


def _evidence(time: RankTime, trace: TraceSummary | None, reasons: Sequence[str]) -> list[str]:
    whole = describe_whole(time)
    facts = [
        f"For {time.share(part):.0%} of {whole}, {_REASONS[part]}."
        for part in sorted(reasons, key=time.share, reverse=True)
        if time.share(part) >= 0.02
    ]
    if trace and trace.time and (work := trace.device_work):
        if work.kernels:
            size = describe_time(work.kernel_time / work.kernels)
            facts.append(f"The trace has {work.kernels:,} kernels, of {size} on average.")
        total = sum(work.launching.values())
        if total > 0.1 * trace.time.seconds:
            passes = [
                f"{seconds / total:.0%} in the {parts.PARTS[part]}"
                for part, seconds in work.launching.items()
            ]
            facts.append(f"Of the time spent launching, there is {', '.join(passes)}.")
    if time.source == TRACE:
        facts.append("A profiler slows the host, so the device is somewhat less idle without one.")
    return facts
