"""Says what each task's plan or schedule captured, or why it captured nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.analysis.pipelines.attention import name_tasks
from mldiag.analysis.pipelines.values import PipelineTask, TaskSession

_SESSIONS_NAMED = 3


@dataclass(frozen=True)
class PlanOutcome:
    """What became of the profiles of one task, or of several that fared alike."""

    subject: str
    result: str
    plan: str | None  # what the plan chose, and why
    tasks: list[PipelineTask]

    @property
    def text(self) -> str:
        return self.result + (f" Plan: {self.plan}." if self.plan else "")


def plan_outcomes(tasks: Sequence[PipelineTask]) -> list[PlanOutcome]:
    """Groups the tasks that have run by their outcome. Those with a profile come first."""
    alike: dict[tuple[str, str | None], list[PipelineTask]] = {}
    for task in sorted(tasks, key=lambda each: not each.profiles):
        if result := _captured(task) or task.no_profile:
            alike.setdefault((result, task.plan), []).append(task)
    return [PlanOutcome(name_tasks(same, tasks), *outcome, same) for outcome, same in alike.items()]


def describe_session(session: TaskSession) -> str:
    """Names what a session holds, as in "steps 100-110"."""
    first, last = session.first_step, session.last_step
    if first is None:
        return "a period of time"
    return f"step {first:,}" if last in (None, first) else f"steps {first:,}-{last:,}"


def _captured(task: PipelineTask) -> str | None:
    held = list(dict.fromkeys(describe_session(each) for each in task.sessions if each.has_trace))
    if not held:
        return None
    more = f", and {len(held) - _SESSIONS_NAMED:,} more" if held[_SESSIONS_NAMED:] else ""
    missed = next((each for each in task.sessions if each.reason and not each.has_trace), None)
    why = f" Another capture was not made: {(missed.reason or '').rstrip('.')}." if missed else ""
    return f"Captured {', '.join(held[:_SESSIONS_NAMED])}{more}.{why}"
