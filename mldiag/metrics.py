"""Recording metrics, and standard names for the common ones."""

from __future__ import annotations

from typing import Any, Mapping

from mldiag.model import names as _names
from mldiag.probe import current as _current

__all__ = [
    "GRADIENT_NORM",
    "LATENCY",
    "LEARNING_RATE",
    "LOSS",
    "MFU",
    "STEP_TIME",
    "TFLOPS",
    "THROUGHPUT",
    "WEIGHTS",
    "record",
]

LOSS = "loss"
LEARNING_RATE = "learning_rate"
GRADIENT_NORM = "gradient_norm"
WEIGHTS = "weights"

STEP_TIME = _names.STEP_TIME  # seconds; measured for you unless you record it
THROUGHPUT = "throughput"
LATENCY = "latency"
TFLOPS = "tflops"
MFU = "mfu"


def record(values: Mapping[str, Any] | str, value: Any = None, step: int | None = None) -> None:
    """Records one or more metrics. It never raises, and does nothing outside a run.

    A host number survives SIGKILL once this returns. An accelerator's value is copied on the device and kept
    once it is computed. The call waits for the device only if ``step`` itself is a device value.

    :param values: A mapping of names to numbers, or one name. Nested mappings give names such as
        ``val/dice``. A value that is not a single number is dropped with one warning.
    :param value: The number, if ``values`` is a name. After a dict, it is taken as the step.
    :param step: The step that the values belong to. The default is the current step.
    """
    recorder = _current.recorder
    if recorder is None:
        return
    if value is not None and type(values) is dict:
        step = value if step is None else step  # record(values, step), as other trackers take it
    elif type(values) is not dict and isinstance(values, str):
        values = {values: value}
    recorder.metrics.record(values, step)
