"""Drivers for the frameworks' profilers. A new one is a file here and a line in ``FRAMEWORKS``."""

from __future__ import annotations

from mldiag.probe.frameworks import framework_in_use
from mldiag.probe.profilers.base import Profiler
from mldiag.probe.profilers.jax import JaxProfiler
from mldiag.probe.profilers.tensorflow import TensorFlowProfiler
from mldiag.probe.profilers.torch import TorchProfiler

FRAMEWORKS: dict[str, type[Profiler]] = {
    driver.name: driver for driver in (JaxProfiler, TorchProfiler, TensorFlowProfiler)
}


def find_profiler(framework: str = "auto") -> Profiler | None:
    """None unless the process is already using that framework."""
    driver = FRAMEWORKS.get((framework_in_use() or "") if framework == "auto" else framework)
    return driver() if driver and driver.is_usable() else None
