"""Says which measurements a line of evidence, an event or a finding is about. It reads nothing."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mldiag.analysis.findings.explanation import Explanation
from mldiag.model import alerts, step_parts
from mldiag.model.causes import Verdict
from mldiag.model.findings import Finding
from mldiag.model.names import PART_PREFIX, STEP_TIME, SYSTEM_PREFIX
from mldiag.store.attempts import Attempt
from mldiag.store.formats.records import Event, Status
from mldiag.store.profiles import Profile

Extreme = Literal["highest", "lowest"]
TRAINING_LOSS = "*loss"  # stands for the run's main loss, whatever its name is


@dataclass(frozen=True)
class ChartSubject:
    """A chart to open, and how to choose its step. With no ``time``, ``step`` or ``extreme``, the last."""

    metrics: tuple[str, ...]  # the first of these that the attempt has
    rank: int | None = None
    host: str | None = None
    time: float | None = None
    step: int | None = None  # as the script counts; if that repeats, ``time`` says which is meant
    extreme: Extreme | None = None


def _system(*names: str) -> tuple[str, ...]:
    return tuple(SYSTEM_PREFIX + name for name in names)


_JOB_MEMORY = _system("process/memory_bytes")
_ALL_MEMORY = _system("cgroup/memory_used_bytes", "host/memory_used_bytes", "process/memory_bytes")
_SPACE = {"shared_memory": _system("shm/used_bytes"), "disk_full": _system("disk/used_bytes")}
_PROGRESS = (STEP_TIME, TRAINING_LOSS)

# These follow the sentences of mldiag.analysis.diagnosis and mldiag.analysis.health.
_OF_ALL_MEMORY = re.compile(r"The kernel killed \d+ of the cgroup's|Memory was \d+% full when the job ")
_OF_JOB_MEMORY = re.compile(r"The job's memory peaked at ")
_OF_A_GPU = re.compile(r"GPU (\S+) held .* at its fullest\.$")
_OF_OTHERS_ON_A_GPU = re.compile(r"Processes outside the job held up to ")
_OF_SPACE = re.compile(r"All .{1,20} were in use when the job ended\.$")
_OF_A_LOSS = re.compile(  # runs of format 1 say "nan" and "inf"
    r"(.+) is (?:(?:NaN|infinite|nan|-?inf) at step (-?\d+) on rank (\w+)|finite again at step (-?\d+))$"
)
_OF_THE_END = re.compile(r"It exited with code -?\d+|It received [\w ]+\.$|(.+?) ended first\. ")
_MEASURED = (_OF_ALL_MEMORY, _OF_JOB_MEMORY, _OF_A_GPU, _OF_OTHERS_ON_A_GPU, _OF_SPACE, _OF_THE_END)
_GPU_NUMBER = re.compile(r"\bGPUs? (\d+)")


def is_quoted(evidence: str) -> bool:
    """Returns whether a line of evidence may come from the log, and is not mldiag's own sentence."""
    loss = _OF_A_LOSS.match(evidence)
    return not ((loss and loss[3]) or any(pattern.match(evidence) for pattern in _MEASURED))


def event_behind(
    evidence: str, verdict: Verdict, writers: Sequence[Status], now: float
) -> tuple[Status, Event] | None:
    """Returns the event that a line of evidence reports, such as a hang or the job's end, with its writer."""
    ended = _OF_THE_END.match(evidence)
    host = (ended and ended[1]) or verdict.host
    loss = _OF_A_LOSS.match(evidence)
    for status in sorted(writers, key=lambda status: status.host != host):
        for event in reversed(status.events_at(now)):
            if ended and status.host == host and event.kind in ("ended", "lost"):
                return status, event
            start = evidence.removesuffix("…")
            if event.kind in (alerts.HANG, alerts.NON_FINITE) and event.message.startswith(start):
                return status, event
            if loss and (stored := _OF_A_LOSS.match(event.message)) and stored.groups() == loss.groups():
                return status, event
    return None


def subject_of_evidence(evidence: str, verdict: Verdict) -> ChartSubject | None:
    """Returns the chart of a measurement among a verdict's evidence, or None for any other line."""
    gpus = (found[1] for line in verdict.evidence if (found := _OF_A_GPU.match(line)))
    gpu = f"gpu/{next(gpus, 0)}"
    for pattern, metrics in (
        (_OF_ALL_MEMORY, _ALL_MEMORY),
        (_OF_JOB_MEMORY, _JOB_MEMORY),
        (_OF_A_GPU, _system(f"{gpu}/memory_used_bytes")),
        (_OF_OTHERS_ON_A_GPU, _system(f"{gpu}/memory_others_bytes")),
        (_OF_SPACE, _SPACE.get(verdict.cause)),
    ):
        if metrics and pattern.match(evidence):
            return ChartSubject(metrics, host=verdict.host, extreme="highest")
    loss = _OF_A_LOSS.match(evidence)
    if loss and loss[3]:
        return ChartSubject((loss[1],), int(loss[3]) if loss[3].isdecimal() else None, step=int(loss[2]))
    return None


def subject_of_event(event: Event, status: Status) -> ChartSubject | None:
    """Returns the chart that shows an event, or None if its host has made no step to show it at."""
    if loss := event.kind in (alerts.NON_FINITE, alerts.FINITE) and _OF_A_LOSS.match(event.message):
        return ChartSubject((loss[1],), event.rank, time=event.time, step=int(loss[2] or loss[4]))
    if event.kind in (alerts.MEMORY, alerts.DISK):
        metrics = _SPACE["disk_full"] if event.kind == alerts.DISK else _ALL_MEMORY
        metrics = _SPACE["shared_memory"] if event.message.startswith("/dev/shm") else metrics
        return ChartSubject(metrics, host=status.host, time=event.time)
    if status.step is None:
        return None
    is_of_speed = event.kind in (alerts.HANG, alerts.RESUMED, alerts.SLOWDOWN, alerts.STRAGGLER)
    rank = min(status.ranks, default=None) if event.rank is None else event.rank
    return ChartSubject(_PROGRESS if is_of_speed else _PROGRESS[::-1], rank, time=event.time)


def subject_of_finding(
    finding: Finding, explanation: Explanation, attempt: Attempt, profiles: Sequence[Profile]
) -> ChartSubject:
    """Returns the chart that shows a finding. ``profiles`` are the attempt's."""
    if finding.source == "machine":
        named = (each.name for each in attempt.hosts if finding.summary.endswith(f", on {each.name}."))
        metrics, extreme = _of_the_machine(finding)
        return ChartSubject((*metrics, STEP_TIME), host=next(named, None), extreme=extreme)
    part = _part_of(finding, explanation)
    if finding.source == step_parts.TRACE:
        # The samples may not see what the trace shows, so the chart opens at the steps that were traced.
        traced = [each.first_step for each in profiles if each.state == "done"]
        return ChartSubject((STEP_TIME,), finding.rank, step=traced[-1] if traced else None)
    return ChartSubject((PART_PREFIX + part, STEP_TIME), finding.rank, extreme="highest")


def _of_the_machine(finding: Finding) -> tuple[tuple[str, ...], Extreme]:
    gpu = _GPU_NUMBER.search(" ".join([finding.summary, *finding.evidence[:1]]))
    if finding.kind == "unused_resources":
        return _system(f"gpu/{gpu[1]}/utilization_percent") if gpu else _JOB_MEMORY, "highest"
    if gpu:
        return _system(f"gpu/{gpu[1]}/clock_mhz"), "lowest"
    waiting = _system("machine/cpu_wait_percent", "process/cpu_percent")
    return (*_system("machine/throttled_percent"), *waiting) if finding.share else waiting, "highest"


def _part_of(finding: Finding, explanation: Explanation) -> str:
    """Returns the part of a step in which a finding's time is spent."""
    if finding.kind == "device_idle":
        reasons = (step_parts.LAUNCH, step_parts.SYNC, step_parts.FRAMEWORK)
        return max(reasons, key=lambda part: explanation.step.get(part, 0.0))
    slow = [each.step for each in explanation.ranks if each.rank == finding.rank]
    others = [each.step for each in explanation.ranks if each.rank != finding.rank]
    if finding.kind != "straggler" or not (slow and others):
        return finding.kind

    def extra(part: str) -> float:
        return slow[0].get(part, 0.0) - statistics.median(each.get(part, 0.0) for each in others)

    return max((part for part in step_parts.PARTS if part != step_parts.COMMUNICATION), key=extra)
