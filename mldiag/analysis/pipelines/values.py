"""What is known about a pipeline run and its tasks. Times are Unix seconds, and lengths are seconds."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from mldiag.model.findings import Finding, describe_speedup

Severity = Literal["error", "warning", "note"]

_SPEED_VERDICTS = {
    "same": "no change",
    "usual": "as usual",
    "not_comparable": "not comparable",
    "inconclusive": "inconclusive",
    "too_little_data": "too little data",
    "no_baseline": "no baseline",
}


@dataclass(frozen=True)
class TaskTry:
    """One try of a task. Training lasts from its first step to its last."""

    attempt: str | None  # None if only the orchestrator knows of it
    try_number: int | None
    state: str
    queued_at: float
    started_at: float | None  # None if it has not left the queue
    ended_at: float | None
    training_from: float | None = None
    training_to: float | None = None  # None while it goes on
    cause: str | None = None
    cause_summary: str | None = None


@dataclass(frozen=True)
class TaskSpeed:
    """How a task compares with its last good run."""

    verdict: str  # that of a comparison, "not_comparable", or "usual" for a change within the usual variation
    summary: str
    measure: str = "step_time"  # or "duration", for a task that has too few steps
    change: float | None = None  # 0.2 is 20% slower. It is None if no verdict rests on it.
    base_run_id: str | None = None
    base_step_time: float | None = None
    reason: str | None = None  # a sentence on why it has changed, or why that cannot be judged

    @property
    def text(self) -> str:
        """The verdict in a few words."""
        if self.verdict in ("same", "usual") and self.measure == "duration":
            return "usual duration"
        if self.verdict not in ("slower", "faster") or self.change is None:
            return _SPEED_VERDICTS[self.verdict]
        if self.measure == "duration":
            return f"{describe_change(self.change)} {'longer' if self.change > 0 else 'shorter'}"
        return f"{describe_change(self.change)} {self.verdict}"


def describe_change(change: float) -> str:
    """Writes the size of a change as a percentage, or as a factor once the time has doubled."""
    return describe_speedup(1 + change) if change >= 0.995 else f"{abs(change):.0%}"


@dataclass(frozen=True)
class TaskAlert:
    """An alert that a try raised."""

    kind: str
    time: float
    message: str
    attempt: str
    is_over: bool  # the job went on after a hang, or its loss became finite again


@dataclass(frozen=True)
class TaskSession:
    """A profile session of a try."""

    id: str
    attempt: str
    trigger: str
    state: str
    reason: str | None
    first_step: int | None
    last_step: int | None
    started_at: float | None
    has_trace: bool


@dataclass(frozen=True)
class PipelineTask:
    """One task instance. Its step time is that of its latest try that has enough steps."""

    task: str
    index: int | None
    iteration: int | None
    run_id: str | None  # None if it has recorded no run
    state: str  # the run's, or the orchestrator's if the task's current try has recorded nothing
    name: str  # its task, index and iteration, or the name that a user has given to its run
    label: str = ""  # tells it from the task's other instances
    is_renamed: bool = False
    is_finished: bool = True
    orchestrator_state: str | None = None
    cause: str | None = None
    cause_summary: str | None = None
    step: int | None = None
    step_time: float | None = None
    speed: TaskSpeed | None = None
    profiles: int = 0  # the sessions of all tries that have stored a trace
    sessions: list[TaskSession] = field(default_factory=list)
    schedule: str | None = None
    plan: str | None = None  # what its plan has chosen, and why
    no_profile: str | None = None  # a sentence on why it has no profile
    alerts: list[TaskAlert] = field(default_factory=list)  # of all tries
    findings: list[Finding] = field(default_factory=list)
    tries: list[TaskTry] = field(default_factory=list)
    children: list[str] = field(default_factory=list)  # the ids of its child runs
    failed_children: int = 0

    @property
    def title(self) -> str:
        return f"{self.name} ({self.label})" if self.label else self.name

    @property
    def attempt(self) -> str | None:
        """The id of its current try's attempt, if that has recorded one."""
        current = self.tries[-1] if self.tries else None
        return current.attempt if current and self.state in (current.state, "up_for_retry") else None

    def seconds_run(self, now: float) -> float | None:
        """Returns how long its tries have run in all, without queueing."""
        spans = [(each.ended_at or now) - each.started_at for each in self.tries if each.started_at]
        return sum(spans) if spans else None

    @property
    def current_alerts(self) -> list[TaskAlert]:
        return [alert for alert in self.alerts if alert.attempt == self.attempt]


@dataclass(frozen=True)
class Concern:
    """Something that needs attention, in one task or in many."""

    kind: str  # "failed", "hung", "alert", "slower", "children", "finding", "retried" or "not_run"
    severity: Severity
    subject: str  # such as "train", or "12 of 200 instances of train"
    statement: str  # the rest of the sentence
    detail: str  # further sentences, or an empty text
    tasks: list[int]  # positions in the pipeline run's ``tasks``, the worst first

    @property
    def text(self) -> str:
        return f"{self.subject} {self.statement}. {self.detail}".strip()


@dataclass(frozen=True)
class PipelineRun:
    """A pipeline run: what needs attention, the most important first, and its tasks in order of start."""

    orchestrator: str
    deployment: str
    pipeline: str
    pipeline_run: str
    summary: str
    attention: list[Concern]
    tasks: list[PipelineTask]
    other_tasks: list[PipelineTask]  # those of other operators, which only the orchestrator knows
    started_at: float | None
    ended_at: float | None  # None while a task is unfinished
    unmeasured: int  # tasks that lack their figures, since the reading had a time limit
    problems: list[str]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)
