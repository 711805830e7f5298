"""Tells which of a run's findings are new since its baseline, and which of the baseline's are fixed.

A rule reports a cause only above a threshold, so noise alone can make a finding come and go. The cause's
level is therefore compared too, which both runs' measurements give on either side of the threshold.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mldiag.analysis.findings.explanation import explain
from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.rules.throttled import stopped_share
from mldiag.analysis.performance.ratio import Z_95
from mldiag.analysis.performance.sampled_parts import function_of
from mldiag.model import step_parts as parts
from mldiag.model.findings import Finding
from mldiag.model.machine_use import MachineUse
from mldiag.model.step_parts import RankTime

_LEAST_FACTOR, _LEAST_POINTS = 1.5, 0.05  # a level has changed only if it has by both


class _Level(NamedTuple):
    """How much of a finding's cause a run has. It is mostly a share of the time."""

    value: float
    error: float = 0.0  # the standard error, from sampling


def only_in(these: Measurements, others: Measurements) -> list[Finding]:
    """Return the findings of ``these`` that the other run was measured for, and clearly does not have."""
    known = {_identity(finding) for finding in explain(others).findings}
    unknown = (finding for finding in explain(these).findings if _identity(finding) not in known)
    return [each for each in unknown if _is_clearly_above(_level(each, these), _level(each, others))]


def _identity(finding: Finding) -> tuple[object, ...]:
    if finding.source == "machine":
        return finding.kind, _is_about_gpus(finding)
    return finding.kind, finding.kind == "python" and finding.where and function_of(finding.where)


def _is_about_gpus(finding: Finding) -> bool:
    return "GPU" in finding.summary


def _is_clearly_above(high: _Level | None, low: _Level | None) -> bool:
    if high is None or low is None:
        return False
    noise = Z_95 * math.hypot(high.error, low.error)
    return high.value > _LEAST_FACTOR * low.value and high.value - low.value > max(_LEAST_POINTS, noise)


def _level(finding: Finding, run: Measurements) -> _Level | None:
    """Measure a finding's cause in a run by the finding's own source, or return None if it lacks that."""
    if finding.source == "machine":
        levels = [_on_machine(finding, host.use) for host in run.hosts if host.use.seconds]
    elif finding.kind == "precision":
        levels = [trace.device_work.full_precision_share for trace in run.traces if trace.device_work]
    else:
        traced = [trace.time for trace in run.traces if trace.time]
        sampled = [time for time in run.ranks if time.source == parts.SAMPLES]
        return _in_steps(finding, traced if finding.source == parts.TRACE else sampled)
    known = [level for level in levels if level is not None]
    return _Level(max(known)) if known else None


def _in_steps(finding: Finding, times: Sequence[RankTime]) -> _Level | None:
    if not times:
        return None
    if finding.kind == "straggler":
        waits = [time.share(parts.COMMUNICATION) for time in times]
        share = max(waits) - min(waits)
    else:
        share = max(_share(finding, time) for time in times)
    samples = min(time.samples for time in times)
    return _Level(share, math.sqrt(max(0.0, share * (1 - share)) / samples) if samples else 0.0)


def _share(finding: Finding, time: RankTime) -> float:
    if finding.kind == "device_idle":
        return time.share(parts.LAUNCH, parts.SYNC, parts.FRAMEWORK)
    in_python = [spot for spot in time.hotspots if spot.part == parts.PYTHON and not spot.in_worker]
    if finding.kind == "python" and finding.where and in_python:
        own = (spot for spot in in_python if function_of(spot.where) == function_of(finding.where))
        return sum(spot.seconds for spot in own) / (time.seconds or 1.0)
    return time.share(finding.kind)  # the other kinds are named for their parts


def _on_machine(finding: Finding, use: MachineUse) -> float | None:
    if finding.kind == "unused_resources":
        if _is_about_gpus(finding):
            return sum(not gpu.busy for gpu in use.gpus)
        return use.memory.requested / use.memory.peak if use.memory and use.memory.peak else None
    if _is_about_gpus(finding):
        return max((sum(gpu.slowed.values()) for gpu in use.gpus), default=None)
    if use.threads_waiting is None:
        return None
    if finding.share is None:  # too many threads
        return ((use.cpus_used or 0.0) + use.threads_waiting) / use.cpus_allowed if use.cpus_allowed else None
    return stopped_share(use)
