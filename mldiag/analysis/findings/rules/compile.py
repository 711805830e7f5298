"""Finds a job that compiles again and again, or whose first compilation takes much of the run."""

from __future__ import annotations

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.waste import describe_frequency, waste_in
from mldiag.model.findings import Finding, speedup_without
from mldiag.model.quantities import describe_seconds
from mldiag.model.step_parts import COMPILE, RankTime

_LEAST_FIRST_SECONDS, _LEAST_FIRST_SHARE = 60.0, 0.25

_SAME_SHAPES = "Pad the batches to a few fixed shapes"
_AGAINST_RECOMPILING = {
    "jax": f"{_SAME_SHAPES}, keep changing values out of static arguments, and call jax.jit outside the "
    "loop. JAX_EXPLAIN_CACHE_MISSES=1 prints each reason.",
    "torch": f"{_SAME_SHAPES} or pass dynamic=True, and pass changing numbers as tensors. "
    "TORCH_LOGS=recompiles prints each reason.",
    "tensorflow": f"{_SAME_SHAPES} or give an input_signature, pass changing numbers as tensors, and call "
    "tf.function outside the loop.",
}
_CACHES = {"jax": "JAX_COMPILATION_CACHE_DIR", "torch": "TORCHINDUCTOR_CACHE_DIR"}


def find(measurements: Measurements) -> list[Finding]:
    return _recompiling(measurements) or _first_compilation(measurements)


def _recompiling(measurements: Measurements) -> list[Finding]:
    waste = waste_in(measurements, COMPILE)
    if waste is None:
        return []
    advice = _AGAINST_RECOMPILING.get(waste.time.framework or "", f"{_SAME_SHAPES}.")
    opening = f"{waste.share:.0%} of {waste.whole} is spent compiling again"
    return [waste.finding(opening, advice, *describe_frequency(waste, "Compiling"))]


def _first_compilation(measurements: Measurements) -> list[Finding]:
    time = max(measurements.ranks, key=_compiled_once, default=None)
    host = measurements.host_of(time.rank) if time else None
    if time is None or host is None or host.outcome != "succeeded":  # until then, its share still falls
        return []
    seconds = _compiled_once(time)
    if seconds < max(_LEAST_FIRST_SECONDS, _LEAST_FIRST_SHARE * host.seconds):
        return []
    share, cache = min(1.0, seconds / host.seconds), _CACHES.get(time.framework or "")
    advice = f"Set {cache} to a folder that outlives the job." if cache else "Trace fewer functions."
    took = f"It took {describe_seconds(seconds)} of {describe_seconds(host.seconds)}."
    summary = f"{share:.0%} of the run is spent compiling each program for the first time."
    return [Finding(COMPILE, summary, advice, share, speedup=speedup_without(share), evidence=[took])]


def _compiled_once(time: RankTime) -> float:
    return time.first_compile + time.once.get(COMPILE, 0.0)
