"""Finds time in the user's own code, which the model's work neither needs nor hides."""

from __future__ import annotations

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.waste import Waste, rarer_by, waste_in
from mldiag.model.findings import Finding
from mldiag.model.step_parts import PYTHON, SAMPLES

_ARRAY_LIBRARIES = ("numpy", "torch", "jax", "tensorflow", "pandas")
_TARGET = 0.05


def find(measurements: Measurements) -> list[Finding]:
    waste = waste_in(measurements, PYTHON)
    # Without a framework, the user's own code is the training itself.
    if waste is None or (waste.time.source == SAMPLES and waste.time.framework is None):
        return []
    doing = f"calling {callee}" if (callee := _library_call(waste)) else "in your own Python"
    return [waste.finding(f"{waste.share:.0%} of {waste.whole} is spent {doing}", _advice(waste))]


def _library_call(waste: Waste) -> str | None:
    """Returns the function of a library in which the time passes, unless that is an operation on arrays."""
    calls = waste.hotspot and waste.hotspot.calls
    return calls if calls and "'s " in calls and not calls.startswith(_ARRAY_LIBRARIES) else None


def _advice(waste: Waste) -> str:
    hotspot, rarer = waste.hotspot, f"run it {rarer_by(waste.share, _TARGET)} times less often"
    if hotspot is None and waste.time.source != SAMPLES:
        return "Run the job under mldiag, or trace it with Python's stacks, to see the function."
    if hotspot is None:
        return "No one function stands out: the run's flame graph shows them all."
    if hotspot.is_mostly_asleep:
        return f"It sleeps or waits for a file or the network: move it to a background thread, or {rarer}."
    if _library_call(waste):
        return f"Give that call less to do, move it to a background thread, or {rarer}."
    return f"Replace any loops in it with operations on whole arrays, move it out of the step, or {rarer}."
