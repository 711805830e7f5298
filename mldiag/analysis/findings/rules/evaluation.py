"""Finds evaluations that take much of the training time."""

from __future__ import annotations

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.waste import describe_frequency, rarer_by, waste_in
from mldiag.model.findings import Finding
from mldiag.model.step_parts import EVALUATION

_LEAST_SHARE = 0.2  # also on an accelerator: a pass over a usual validation set in each epoch takes a tenth
_TARGET = 0.1


def find(measurements: Measurements) -> list[Finding]:
    waste = waste_in(measurements, EVALUATION)
    if waste is None or waste.share < _LEAST_SHARE:
        return []
    times = rarer_by(waste.share, _TARGET)
    advice = (
        f"Evaluate {times} times less often, or on 1/{times} of the data, to bring that to {_TARGET:.0%}."
    )
    opening = f"{waste.share:.0%} of the training time is spent evaluating"
    return [waste.finding(opening, advice, *describe_frequency(waste, "An evaluation"))]
