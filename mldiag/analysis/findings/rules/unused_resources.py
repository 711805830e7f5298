"""Finds what was set aside for a job that does not use it: a GPU, or most of its memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mldiag.analysis.findings.hosts import on_worst_host
from mldiag.analysis.findings.measurements import HostUse, Measurements
from mldiag.model import machine_use as machine
from mldiag.model.findings import Finding
from mldiag.model.machine_use import GpuUse
from mldiag.model.quantities import describe_bytes, describe_seconds
from mldiag.model.step_parts import RankTime
from mldiag.model.wording import counted, listed

_KIND = "unused_resources"
_GIB = 2**30
_LEAST_SECONDS = 10.0
_LEAST_GPU_SECONDS = 5.0
_SECONDS_TO_REACH_THE_PEAK = 1800.0  # in steps: evaluation and checkpoints may need more memory than they do
_TIMES_THE_PEAK, _LEAST_SPARE, _HEADROOM = 4, 2 * _GIB, 1.5
_DRIVERS_MEMORY = _GIB  # an empty GPU may show this much

_GPU_SOURCES = {
    machine.SLURM: "Slurm has allocated",
    machine.KUBERNETES: "Kubernetes has allocated",
    machine.VERTEX: "Vertex AI has allocated",
    machine.CONTAINER: "The container was given",
    machine.VARIABLE: "CUDA_VISIBLE_DEVICES names",
}
_MEMORY_ADVICE = {
    machine.SLURM: "Request --mem={}G.",
    machine.KUBERNETES: "Set the container's memory request and limit to {}Gi.",
    machine.VERTEX: "Choose a machine type with less memory; {} GiB are enough.",
}
_MOVE_TO_GPU = {
    "torch": 'Move the model and its batches there with .to("cuda"), in a CUDA build of PyTorch',
    "jax": "Install jax[cuda] and check that jax.devices() lists it",
    "tensorflow": "Install tensorflow[and-cuda] and check that tf.config.list_physical_devices() lists it",
}


def find(measurements: Measurements) -> list[Finding]:
    return [*on_worst_host(measurements, _gpus), *on_worst_host(measurements, _memory)]


def _gpus(host: HostUse, times: Sequence[RankTime]) -> Finding | None:
    if host.seconds < _LEAST_SECONDS or host.outcome not in (None, "succeeded"):
        return None
    gpus = [gpu for gpu in host.use.gpus if gpu.allocated_by or gpu.peak_memory]
    working = [gpu for gpu in gpus if gpu.peak_memory and gpu.busy]
    # The smallest kernels round to no utilization, so a GPU that holds memory needs a second sign.
    computes_elsewhere = any((gpu.busy or 0.0) > 0.1 for gpu in working) or (
        bool(times) and all(time.device == "cpu" for time in times)
    )
    measured = [gpu for gpu in gpus if host.outcome or (gpu.in_steps and gpu.seconds >= _LEAST_GPU_SECONDS)]
    unused = [gpu for gpu in measured if _is_unused(gpu, computes_elsewhere)]
    if not unused:
        return None
    needed, numbers = len(gpus) - len(unused), list(dict.fromkeys(str(gpu.index) for gpu in unused))
    names = f"GPU{'s' if len(numbers) > 1 else ''} {listed(numbers)}"
    framework = (times[0].framework if times else None) or ""
    if needed:
        summary = f"The job has {len(gpus)} GPUs, and does not use {names}."
        how = "Shard the batch over them" if framework == "jax" else "Start a rank for each"
        advice = f"{how}, or give the job {counted(needed, 'GPU')}."
    else:
        summary = f"The job has {counted(len(gpus), 'GPU')}, and computes only on CPUs."
        advice = f"{_MOVE_TO_GPU.get(framework, 'Move its work there')}, or run the job without a GPU."
    seconds = min(gpu.seconds if gpu.peak_memory else host.seconds for gpu in unused)
    evidence = [f"No kernel was seen on {names} in {describe_seconds(seconds)}."]
    if source := _GPU_SOURCES.get(unused[0].allocated_by or ""):
        evidence.append(f"{source} {'them' if len(unused) > 1 else 'it'}.")
    if held := sum(gpu.peak_memory or 0.0 for gpu in unused):
        evidence.append(f"The job holds {describe_bytes(held)} there.")
    return Finding(_KIND, summary, advice, None, evidence=evidence)


def _is_unused(gpu: GpuUse, computes_elsewhere: bool) -> bool:
    if gpu.peak_memory is None or gpu.peak_memory_of_others > _DRIVERS_MEMORY:  # or it is shared
        return False
    if gpu.peak_memory:
        return gpu.busy == 0 and gpu.seconds >= _LEAST_GPU_SECONDS and computes_elsewhere
    return not gpu.peak_busy


def _memory(host: HostUse, times: Sequence[RankTime]) -> Finding | None:
    use, memory = host.use, host.use.memory
    has_finished = host.outcome == "succeeded" and host.seconds >= _LEAST_SECONDS
    is_steady = host.outcome is None and use.in_steps and use.seconds >= _SECONDS_TO_REACH_THE_PEAK
    if memory is None or not memory.peak or not (has_finished or is_steady):
        return None
    if memory.requested < max(_TIMES_THE_PEAK * memory.peak, memory.peak + _LEAST_SPARE):
        return None
    requested, peak = describe_bytes(memory.requested), describe_bytes(memory.peak)
    advice = _MEMORY_ADVICE.get(memory.requested_from, "Lower the container's memory limit to {} GiB.")
    evidence = [
        f"The peak is {memory.peak / memory.requested:.0%} of it, over {describe_seconds(host.seconds)}.",
        "Cached files do not count. A job that reads the same files in each epoch may need room for them.",
    ]
    summary = f"The job has {requested} of memory, and has used at most {peak}."
    enough = math.ceil(_HEADROOM * memory.peak / _GIB)
    return Finding(_KIND, summary, advice.format(enough), None, evidence=evidence)
