"""Applies the rules to a run's measurements. The agent and every reader use it, and so agree."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, field

from mldiag.analysis.findings import rules
from mldiag.analysis.findings.measurements import HostUse, Measurements
from mldiag.model.findings import KINDS, Finding
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.formats.records import Status


@dataclass(frozen=True)
class RankStep:
    """One rank's mean step."""

    rank: int
    step: dict[str, float]  # seconds, by part
    device_idle: float | None
    hidden: dict[str, float]  # the seconds of the host's work that cost nothing, since the device was busy


@dataclass(frozen=True)
class Explanation:
    """Why a run is slow, and where the time of its steps goes.

    :ivar findings: The largest first. A healthy job has none.
    :ivar step: The seconds of each part of the mean step, over all ranks. Empty if no steps were measured.
    :ivar device_idle: The share of the time in which the GPUs or TPUs ran nothing, or None if it is unknown.
    :ivar ranks: The same for each rank.
    :ivar steps: How many steps were measured.
    :ivar source: What measured them: "samples", "trace", or None.
    :ivar notes: Sentences that say what could not be measured, and why.
    """

    findings: list[Finding] = field(default_factory=list)
    step: dict[str, float] = field(default_factory=dict)
    device_idle: float | None = None
    ranks: list[RankStep] = field(default_factory=list)
    steps: int = 0
    source: str | None = None
    notes: list[str] = field(default_factory=list)


def measurements_of(statuses: Sequence[Status], traces: Sequence[TraceSummary] = ()) -> Measurements:
    """Gathers the measurements of one attempt's hosts, and of the traces of one profile session."""
    sampled = {time.rank: time for status in statuses for time in status.rank_times}
    traced = {trace.rank: trace.time for trace in traces if trace.time}
    times = sampled or traced
    hosts = [
        HostUse(
            s.host,
            s.ranks,
            (s.ended_at or s.heartbeat_at) - s.started_at,
            s.machine,
            s.outcome.state if s.outcome else None,
        )
        for s in {s.host: s for s in statuses if s.machine}.values()  # a finalizer repeats its agent's status
        if s.machine
    ]
    return Measurements([times[rank] for rank in sorted(times)], traces, hosts)


def explain(measurements: Measurements) -> Explanation:
    names = [f"{rules.__name__}.{kind}" for kind in KINDS]
    modules = [importlib.import_module(name) for name in names if importlib.util.find_spec(name)]
    findings = [finding for module in modules for finding in module.find(measurements)]
    times = measurements.ranks
    ranks = [
        RankStep(
            t.rank, t.per_step(), t.device_idle, {p: s / t.steps for p, s in t.hidden.items() if t.steps}
        )
        for t in times
    ]
    step: dict[str, float] = {}
    for each in ranks:
        for part, seconds in each.step.items():
            step[part] = step.get(part, 0.0) + seconds / len(ranks)
    idle = [each.device_idle for each in ranks if each.device_idle is not None]
    return Explanation(
        sorted(findings, key=lambda finding: -(finding.share or 0.0)),
        step,
        sum(idle) / len(idle) if idle else None,
        ranks,
        times[0].steps if times else 0,
        times[0].source if times else None,
    )
