"""Tells which of a run's findings are new since its baseline, and which of the baseline's are fixed."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mldiag.analysis.findings.explanation import explain
from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.performance.ratio import Z_95
from mldiag.analysis.performance.sampled_parts import function_of
from mldiag.model import step_parts
from mldiag.model.findings import Finding
from mldiag.model.step_parts import RankTime

# A finding has changed only if its share has, by both of these. Otherwise it has just crossed a threshold.
_LEAST_FACTOR, _LEAST_POINTS = 1.5, 0.05


def only_in(these: Measurements, others: Measurements) -> list[Finding]:
    """Return the findings of ``these`` that the other run was measured for, and clearly does not have."""
    known = {_identity(finding) for finding in explain(others).findings}
    found = explain(these).findings
    return [each for each in found if _identity(each) not in known and _is_clearly_less(each, these, others)]


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.kind, finding.kind == "python" and finding.where and function_of(finding.where)


def _is_clearly_less(finding: Finding, these: Measurements, others: Measurements) -> bool:
    ours, theirs = _times(finding, these), _times(finding, others)
    if not (ours and theirs):
        return False
    high, low = _level(finding, ours), _level(finding, theirs)
    noise = Z_95 * math.hypot(_standard_error(high, ours), _standard_error(low, theirs))
    return high > _LEAST_FACTOR * low and high - low > max(_LEAST_POINTS, noise)


def _times(finding: Finding, measurements: Measurements) -> Sequence[RankTime]:
    """Return the ranks' times from the finding's own source, since a profiler changes the shares."""
    if finding.source == step_parts.TRACE:
        return [trace.time for trace in measurements.traces if trace.time]
    return [time for time in measurements.ranks if time.source == step_parts.SAMPLES]


def _level(finding: Finding, times: Sequence[RankTime]) -> float:
    """Return the share of the time that the finding's cause takes, even if it is too small to report."""
    if finding.kind == "straggler":
        waits = [time.share(step_parts.COMMUNICATION) for time in times]
        return max(waits) - min(waits)
    if finding.kind == "device_idle":
        return max(time.device_idle or 0.0 for time in times)
    if finding.kind == "python" and finding.where:
        return max(_share_in(function_of(finding.where), time) for time in times)
    return max(time.share(finding.kind) for time in times)


def _share_in(function: tuple[str, str], time: RankTime) -> float:
    own = (spot for spot in time.hotspots if not spot.in_worker and function_of(spot.where) == function)
    return sum(spot.seconds for spot in own if spot.part == step_parts.PYTHON) / (time.seconds or 1.0)


def _standard_error(share: float, times: Sequence[RankTime]) -> float:
    samples = min(time.samples for time in times)
    return math.sqrt(max(0.0, share * (1 - share)) / samples) if samples else 0.0
