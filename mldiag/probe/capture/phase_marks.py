"""Tells a running capture where a phase begins and ends, so that its summary can leave the phase out.

As two moments, not as a span: PyTorch's span must not outlive the capture, which may stop at any time.
"""

from __future__ import annotations

import operator
import sys

from mldiag.probe.capture.tracing import Tracing

PHASE_BEGINS, PHASE_ENDS = "mldiag phase begins", "mldiag phase ends"
_ANNOTATIONS = {
    "jax": operator.attrgetter("profiler.TraceAnnotation"),
    "tensorflow": operator.attrgetter("profiler.experimental.Trace"),
    "torch": operator.attrgetter("autograd.profiler.record_function"),
}


def mark(moment: str) -> None:
    tracing = Tracing.active
    if tracing is not None and not tracing.halted.is_set():
        framework = tracing.profiler.name
        tracing.profiler.wait_for_device()  # or queued work would fall on the wrong side
        with _ANNOTATIONS[framework](sys.modules[framework])(moment):
            pass
