"""What the rules that look at traces share."""

from __future__ import annotations

from typing import NamedTuple

from mldiag.analysis.findings.measurements import Measurements
from mldiag.model.step_parts import RankTime
from mldiag.model.trace_summary import DeviceWork, TraceSummary


class TracedDevice(NamedTuple):
    """One rank's trace that has work on a GPU or TPU."""

    time: RankTime
    work: DeviceWork


def traced_devices(measurements: Measurements) -> list[TracedDevice]:
    return [TracedDevice(t.time, t.device_work) for t in measurements.traces if t.time and t.device_work]


def trace_of(measurements: Measurements, rank: int) -> TraceSummary | None:
    """Returns a rank's trace, or else that of another rank, which runs the same program."""
    traces = [trace for trace in measurements.traces if trace.time]
    return next((trace for trace in traces if trace.rank == rank), traces[0] if traces else None)


def describe_whole(time: RankTime) -> str:
    """Names what a rank's shares are of."""
    return "a step" if time.steps else "the traced time"
