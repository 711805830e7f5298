"""Marks the start and end of a phase in a running capture, so that its summary can leave the phase out.

They are two instants and not a span, since PyTorch's spans must not outlive a capture that may stop any time.
"""

from __future__ import annotations

from mldiag.probe.capture.profiler_session import ProfilerSession

PHASE_BEGINS, PHASE_ENDS = "mldiag phase begins", "mldiag phase ends"


def mark(name: str) -> None:
    session = ProfilerSession.active
    if session is not None and not session.halted.is_set():
        session.profiler.wait_for_device()  # or queued work would fall on the wrong side
        with session.profiler.annotation(name):
            pass
