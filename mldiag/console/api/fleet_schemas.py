"""Response schemas of the routes about pipelines over time."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from mldiag.analysis.performance.speed_change import Mark, SpeedChange
from mldiag.console.api.search_schemas import IndexState
from mldiag.model.identity import Task
from mldiag.model.states import State

CellMark = Literal[Mark, "unread", "running", "failed", "lost", "cancelled", "skipped"]


class PipelineRunState(BaseModel):
    """A pipeline run, as its recorded runs show it."""

    name: str
    state: State
    started_at: float


class CellRun(BaseModel):
    """One run in a pipeline's history."""

    id: str
    state: State
    mark: CellMark = Field(description="Its state, or its change in speed if it has succeeded.")
    failure: str | None
    attempt_count: int
    started_at: float
    duration: float | None = Field(description="Seconds of its last attempt, once that has ended.")
    step_time: float | None = Field(description="Likewise, of a steady step.")
    index: int | None
    iteration: int | None
    speed: SpeedChange | None = Field(description="Against its last good run. Null until it is compared.")


class HistoryCell(BaseModel):
    """The runs of one task in one pipeline run."""

    run: CellRun = Field(description="The most notable of them.")
    marks: dict[CellMark, int] = Field(description="How many have each mark.")


class HistoryRow(BaseModel):
    """A task, or one instance of a task."""

    name: str
    cells: list[HistoryCell | None] = Field(description="One for each pipeline run, in the same order.")


class PipelineHistory(BaseModel):
    """A pipeline's tasks against some of its runs."""

    pipeline_runs: list[PipelineRunState] = Field(description="The newest first.")
    has_older: bool
    tasks: list[HistoryRow]
    has_more_instances: bool = Field(description="With `task`: whether it has more than `instances`.")
    unread: int = Field(description="How many runs are still to be compared. Ask again until it is 0.")
    index: IndexState


class HoursByUse(BaseModel):
    """Hours by what they went to. No hour is in two of these."""

    productive: float = Field(description="Training steps whose work was kept.")
    waiting: float = Field(description="Start-up and compile, input wait, checkpoints and stalls.")
    failed: float = Field(description="Unsuccessful attempts, except steps that a retry kept; work redone.")
    other: float = Field(description="Evaluation, profiling, other time, and attempts without steps.")


class HoursUsed(BaseModel):
    """Where the hours of machines, and of their accelerators, went."""

    machine_hours: HoursByUse
    accelerator_hours: HoursByUse


class DayHours(HoursUsed):
    """The hours of one day."""

    date: str = Field(description="In UTC, such as 2026-03-31.")


class PipelineName(BaseModel):
    """Identifies a pipeline."""

    orchestrator: str
    deployment: str
    name: str


class PipelineHours(HoursUsed):
    """One pipeline's week."""

    pipeline: PipelineName | None = Field(description="Null for the runs that belong to no single pipeline.")
    runs: int = Field(description="How many runs of its tasks were under way in the week.")
    latest: list[PipelineRunState] = Field(description="Its last 14 runs, however old, the newest first.")


class WeekCost(BaseModel):
    """What one cause of failure, or one kind of finding, has cost."""

    name: str
    title: str
    count: int = Field(description="Of attempts.")
    machine_hours: float
    accelerator_hours: float


class FleetWeek(HoursUsed):
    """The last week of all pipelines that the user may read."""

    since: float = Field(description="Midnight in UTC, seven days before today.")
    runs: int
    unread: int = Field(description="How many runs' hours are still to be read. Ask again until it is 0.")
    unreadable: int = Field(description="How many runs' hours are left out, since they cannot be read.")
    days: list[DayHours]
    pipelines: list[PipelineHours] = Field(description="The most machine hours first.")
    causes: list[WeekCost] = Field(description="The commonest first.")
    findings: list[WeekCost] = Field(description="The most machine hours first.")
    index: IndexState


class CostlyRun(BaseModel):
    """A run, with what one cause or finding has cost in it in the last week."""

    id: str
    name: str
    state: State
    task: Task | None
    started_at: float
    attempt: str = Field(description="The id of its last attempt with that cause or finding.")
    summary: str
    machine_hours: float
    accelerator_hours: float


class CostlyRuns(BaseModel):
    """The runs in which a cause or a finding cost most."""

    runs: list[CostlyRun]
    index: IndexState
