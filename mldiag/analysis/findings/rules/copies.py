"""Finds copies between the host and a GPU that no computing hides."""

from __future__ import annotations

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.traced import TracedDevice, describe_whole, traced_devices
from mldiag.analysis.findings.waste import LIKE_THE_WORST, is_worth_fixing, main_place
from mldiag.model.findings import Finding, describe_place, speedup_without
from mldiag.model.number_text import describe_time
from mldiag.model.quantities import describe_bytes
from mldiag.model.step_parts import COPIES, MODEL_PARTS, TRACE
from mldiag.model.trace_summary import Copies

_LEAST_SECONDS_WITHOUT_STEPS = 0.01
_SMALL_COPY = 64 * 1024  # in bytes. Starting one takes longer than moving it.
_PREFETCHING = {
    "jax": "Start the next batch's jax.device_put in a background thread while a step runs",
    "tensorflow": "End the dataset with tf.data.experimental.prefetch_to_device",
    "torch": "Copy the next batch on a second CUDA stream while a step runs",
}


def find(measurements: Measurements) -> list[Finding]:
    traced = [each for each in traced_devices(measurements) if each.work.copies]
    if not traced:
        return []
    *others, worst = sorted(traced, key=lambda each: each.time.share(COPIES))
    time, largest = worst.time, worst.work.copies[0]
    share, of_its_work = time.share(COPIES), time.share(COPIES) / (time.share(COPIES, *MODEL_PARTS) or 1.0)
    what = f"copies {largest.direction.replace(' ', ' the ')}"
    if is_worth_fixing(time, share):
        summary = f"{share:.0%} of {describe_whole(time)} is spent on {what} that no computing hides"
    elif not time.steps and of_its_work > 0.5 and largest.seconds >= _LEAST_SECONDS_WITHOUT_STEPS:
        # Such a trace may be mostly start-up, which makes every share of its time small.
        summary = f"{of_its_work:.0%} of the {time.device.upper()}'s work is {what}"
    else:
        return []
    is_alone = others and others[len(others) // 2].time.share(COPIES) < LIKE_THE_WORST * share
    rank = time.rank if is_alone else None
    where = main_place(time, COPIES)
    summary += (f", in {describe_place(where)}" if where else "") + (
        "" if rank is None else f", on rank {rank}"
    )
    speedup = speedup_without(share) if time.steps else None
    return [
        Finding(COPIES, f"{summary}.", _advice(worst), share, rank, where, speedup, _evidence(worst), TRACE)
    ]


def _advice(traced: TracedDevice) -> str:
    time, copies = traced.time, traced.work.copies[0]
    steps, subject = time.steps or 1, "A step" if time.steps else "The job"
    moved = f"{subject} copies {describe_bytes(copies.size / steps) if copies.size else 'data'}"
    if copies.size and copies.size / (copies.count or 1) < _SMALL_COPY:
        return f"{moved} in {copies.count / steps:,.0f} pieces: join them, or keep the data on the device."
    if copies.direction == "to host":
        return f"{moved} to the host: reduce the results on the device, or read them less often."
    if copies.memory == "pageable" and time.framework == "torch":
        return f"{moved} from pageable memory: set pin_memory=True, and copy with non_blocking=True."
    prefetch = _PREFETCHING.get(time.framework or "", "Copy the next batch while a step runs")
    return f"{moved}. {prefetch}, or send a smaller type and convert it on the device."


def _evidence(traced: TracedDevice) -> list[str]:
    facts = list(map(_describe, traced.work.copies))
    staging = traced.time.parts[COPIES] - sum(each.seconds for each in traced.work.copies)
    if staging > 0.1 * traced.time.parts[COPIES]:
        facts.append(
            f"The host takes another {describe_time(staging)} to move the data through its own buffers."
        )
    return facts


def _describe(copies: Copies) -> str:
    memory = f", with {copies.memory} memory," if copies.memory else ""
    rate = f", at {describe_bytes(copies.size / copies.seconds)}/s" if copies.size and copies.seconds else ""
    what = "1 copy" if copies.count == 1 else f"{copies.count:,} copies"
    direction = copies.direction.replace(" ", " the ")
    return f"In the trace, {what} {direction}{memory} took {describe_time(copies.seconds)}{rate}."
