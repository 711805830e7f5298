"""Finds checkpoints that hold up the training."""

from __future__ import annotations

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.waste import describe_frequency, rarer_by, waste_in
from mldiag.model.findings import Finding
from mldiag.model.step_parts import CHECKPOINT

_TARGET = 0.05
_IN_THE_BACKGROUND = {
    "torch": " with torch.distributed.checkpoint.async_save",
    "jax": " with Orbax's AsyncCheckpointer",
}


def find(measurements: Measurements) -> list[Finding]:
    waste = waste_in(measurements, CHECKPOINT)
    if waste is None:
        return []
    means = _IN_THE_BACKGROUND.get(waste.time.framework or "", "")
    advice = (
        f"Save {rarer_by(waste.share, _TARGET)} times less often to bring that to {_TARGET:.0%}, or save in "
        f"the background{means}."
    )
    opening = f"{waste.share:.0%} of the training time is spent saving checkpoints"
    return [waste.finding(opening, advice, *describe_frequency(waste, "A checkpoint"))]
