"""Works out the part of a task's report that needs more than its statuses, and so is worth keeping."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.analysis.findings.stored import explain_run
from mldiag.analysis.performance.baselines import Baselines
from mldiag.analysis.performance.changes import summarize_changes
from mldiag.analysis.performance.comparison import Comparison
from mldiag.analysis.performance.goodput import AttemptTimeline
from mldiag.analysis.performance.speed_change import mark_of
from mldiag.analysis.pipelines.values import TaskSpeed
from mldiag.model.causes import Verdict
from mldiag.model.config_sources import flat_settings
from mldiag.model.findings import Finding
from mldiag.model.states import UNSUCCESSFUL
from mldiag.settings import Settings
from mldiag.store.attempts import Attempt
from mldiag.store.formats.records import Info
from mldiag.store.run import Run, read_children

_CHILDREN_READ = 1000
_CHANGES_NAMED = 2


class MeasuredTry(NamedTuple):
    """When a try queued, started and trained, and why it failed."""

    queued_at: float | None = None
    started_at: float | None = None  # of its first agent, which is later than the start of a remote job
    training_from: float | None = None
    training_to: float | None = None
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Measured:
    """What a run's chunks, info and last good run say. It holds none of their data."""

    tries: dict[str, MeasuredTry] = field(default_factory=dict)  # by attempt
    step_time: float | None = None
    speed: TaskSpeed | None = None
    findings: list[Finding] = field(default_factory=list)
    config: dict[str, str] = field(default_factory=dict)
    schedule: str | None = None
    plan: str | None = None
    failed_children: int = 0
    problems: list[str] = field(default_factory=list)


def measure(run: Run, settings: Settings) -> Measured:
    """Measures a run as its own pages do. Raises StoreError."""
    baselines = Baselines(run, settings)
    figures = baselines.figures
    tries = zip(run.attempts, figures.infos, figures.timelines, strict=True)
    info, children = figures.infos[-1], list(filter(None, read_children(run, _CHILDREN_READ).values()))
    return Measured(
        {attempt.id: _measure_try(run, attempt, own, timeline) for attempt, own, timeline in tries},
        *_speed(baselines),
        explain_run(run).findings,
        dict(flat_settings(info.config)),
        info.profile,
        info.plan,
        sum(child.state in ("failed", "lost") for child in children),
        list(run.problems),
    )


def _measure_try(run: Run, attempt: Attempt, info: Info, timeline: AttemptTimeline) -> MeasuredTry:
    verdict = None
    if attempt.state in UNSUCCESSFUL:
        is_diagnosed = any(status.verdict for status in run.writers(attempt.id))
        verdict = attempt_verdict(run, attempt, whole=not is_diagnosed)
    if not (steps := timeline.steps):
        return MeasuredTry(info.queued_at, timeline.started_at, verdict=verdict)
    # As in goodput, what the first step takes beyond the usual is start-up.
    first = min(steps.seconds[0], steps.usual * steps.counts[0])
    return MeasuredTry(info.queued_at, timeline.started_at, steps.ends[0] - first, steps.ends[-1], verdict)


def _speed(baselines: Baselines) -> tuple[float | None, TaskSpeed]:
    """Returns the steady step time, and its verdict. A change is given only where it can be trusted."""
    if (found := baselines.compare_speed()) is None:
        summary = "no earlier run of the task has succeeded"
        return baselines.figures.rates().step_time, TaskSpeed("no_baseline", summary)
    comparison, base = found
    mark, reason = mark_of(baselines, comparison), None
    ratio = comparison.step_time_ratio or comparison.duration_ratio
    if mark in ("slower", "faster"):
        comparison = baselines.judge(base).comparison  # which reads their traces too, for the cause
        reason = _why_changed(comparison)
    elif mark == "usual":
        reason = "The change is within what the task varies from one run to the next."
    elif mark == "not_comparable":
        ratio, reason = None, comparison.notes[0]
    elif mark == "inconclusive":
        ratio, reason = None, f"The machine makes the comparison inconclusive: {comparison.machine}."
    return comparison.run.rates.step_time, TaskSpeed(
        "too_little_data" if mark == "unknown" else mark,
        comparison.summary,
        "duration" if comparison.duration_ratio else "step_time",
        None if ratio is None or mark == "unknown" else ratio - 1,
        base.id,
        comparison.base.rates.step_time if comparison.base else None,
        reason,
    )


def _why_changed(comparison: Comparison) -> str | None:
    sentences, top = [], next((each for each in comparison.causes if each.per == "step"), None)
    if top and (top.name or top.kind != "other"):  # or it names nothing to look at
        sentences.append(f"The largest change is in {top.text}.")
    if changes := summarize_changes(comparison.changes, _CHANGES_NAMED):
        sentences.append(f"Changed: {'; '.join(changes)}.")
    return " ".join(sentences) or None
