"""Finds matrix products and convolutions in float32 on a GPU that has faster units for smaller types."""

from __future__ import annotations

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.traced import TracedDevice, describe_whole, traced_devices
from mldiag.model.findings import Finding, speedup_without
from mldiag.model.step_parts import MODEL_PARTS, TRACE

_LEAST_SHARE = 0.2
_FIRST_WITH_TENSOR_CORES, _FIRST_WITH_BFLOAT16 = 7, 8  # compute capabilities
_WITHOUT_TENSOR_CORES = ("GTX", "Radeon RX 5", "Radeon RX 6", "MI50", "MI60")
# The ratios of peak rates in 16 bits to those in float32: a V100's, and an A100's or H100's.
_GAIN_WITH_FLOAT16, _GAIN_WITH_BFLOAT16 = 8, 16
_GAIN_OF_OTHER_KERNELS = 2  # they move half as many bytes

_WITH_BFLOAT16 = {
    "torch": 'Run the forward pass under torch.autocast("cuda", torch.bfloat16), or allow TensorFloat-32 '
    'with torch.set_float32_matmul_precision("high") and torch.backends.cudnn.allow_tf32',
    "jax": 'Compute in jnp.bfloat16, or drop precision="highest"',
    "tensorflow": 'Call keras.mixed_precision.set_global_policy("mixed_bfloat16")',
}
_WITH_FLOAT16 = {
    "torch": 'Run the forward pass under torch.autocast("cuda", torch.float16), with a GradScaler',
    "jax": "Compute in jnp.float16, with a scaled loss",
    "tensorflow": 'Call keras.mixed_precision.set_global_policy("mixed_float16")',
}


def find(measurements: Measurements) -> list[Finding]:
    able = list(filter(_has_tensor_cores, traced_devices(measurements)))
    if not able:
        return []
    time, work = min(able, key=lambda each: each.work.full_precision_share)  # ranks wait for each other
    share = work.full_precision_share
    if share < _LEAST_SHARE:
        return []
    has_bfloat16 = (work.compute_capability or 0) >= _FIRST_WITH_BFLOAT16
    gain, means = (
        (_GAIN_WITH_BFLOAT16, _WITH_BFLOAT16) if has_bfloat16 else (_GAIN_WITH_FLOAT16, _WITH_FLOAT16)
    )
    others = max(0.0, time.share(*MODEL_PARTS) - share)
    saved = share * (1 - 1 / gain) + others * (1 - 1 / _GAIN_OF_OTHER_KERNELS)
    summary = (
        f"{share:.0%} of {describe_whole(time)} is matrix products and convolutions in float32, which the "
        f"{work.name or 'GPU'} runs faster in 16 bits."
    )
    advice = f"{means.get(time.framework or '', 'Use mixed precision')}. Check that the loss is unchanged."
    evidence = [
        f"The gain is a limit: it takes those kernels to become {gain} times faster, as the GPU's peak rates "
        f"allow, and the other kernels, which take {others:.0%}, twice as fast."
    ]
    return [Finding("precision", summary, advice, share, None, None, speedup_without(saved), evidence, TRACE)]


def _has_tensor_cores(traced: TracedDevice) -> bool:
    name, capability = traced.work.name or "", traced.work.compute_capability or 0
    return capability >= _FIRST_WITH_TENSOR_CORES and not any(each in name for each in _WITHOUT_TENSOR_CORES)
