"""Response schemas of the routes that list runs."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from mldiag.console.charts.metric_display import Unit
from mldiag.console.rendering import Number
from mldiag.model.identity import Task
from mldiag.model.states import State


class ListedRun(BaseModel):
    """A run in a list. All but `started_at` and `attempt_count` describe its newest attempt."""

    id: str
    name: str
    recorded_name: str = Field(description="The name that the job gave it, before any renaming.")
    label: str = Field(
        description="The config in which it differs from the rest of its sweep, or else from the newest runs "
        "of its name, such as `lr=0.01, depth=4`. Empty if none does, or if it was renamed."
    )
    tags: list[str]
    note: str
    may_edit: bool = Field(description="Whether you may rename, tag, delete and restore it.")
    deleted_at: float | None
    restorable_until: float | None = Field(description="Set if it is deleted.")
    state: State
    exit_code: int | None
    non_finite_loss: str | None = Field(description="The name of a loss whose last value is NaN or infinite.")
    profile_count: int = Field(description="How many profile sessions have a stored trace.")
    alerts: list[str] = Field(description="The kinds of alert that were raised, such as `hang`.")
    alert_count: int = Field(description="How many alerts were raised, of all kinds together.")
    finding: str | None = Field(description="Its largest finding. Traces count once the run has ended.")
    finding_title: str | None = Field(description="That finding in a few words, such as `Waits for input`.")
    failure: str | None = Field(description="Why it failed, was cancelled or is lost, in a line for people.")
    task: Task | None
    sweep: str | None = Field(description="Its config's `sweep`.")
    sweep_group: str | None = Field(description="The id of its sweep, for the parameter `group`.")
    parent: str | None = Field(description="The id of a child run's parent.")
    parent_name: str | None
    child_count: int
    goals: dict[str, Literal["min", "max"]] = Field(description="Of the metrics that a trial optimizes.")
    attempt_count: int
    started_at: float = Field(description="Of its first attempt.")
    last_started_at: float = Field(description="Of its newest attempt. `sort=start` goes by this.")
    ended_at: float | None
    duration: float = Field(description="Seconds; until the last heartbeat if it has not ended.")
    step: int | None
    last_metrics: dict[str, Number]
    units: dict[str, Unit] = Field(description="Of those of `last_metrics` that have one.")
    step_timing: str | None = Field(description="`host` or `device`, if mldiag measured `step_time`.")
    config: dict[str, bool | int | float | str | None] = Field(
        description="Flat: nested keys are joined by dots, and lists are JSON text. "
        "At most 1,000 keys, with 500 characters of each value."
    )


class IndexState(BaseModel):
    """How complete and how recent the run index is."""

    progress: float | None = Field(
        description="From 0 to 1 while the index is first built, newest runs first. Null once it is complete."
    )
    age: float | None = Field(description="Seconds since it last checked the store.")
    error: str | None = Field(description="Set while the store cannot be read. The results may be stale.")
    problems: list[str] = Field(description="Up to 20 runs that cannot be read, or only in part, and why.")
    problem_count: int


class RunList(BaseModel):
    """One page of the runs that match a search."""

    runs: list[ListedRun]
    total: int = Field(description="How many match, on all pages.")
    states: dict[State, int] = Field(description="How many match in each state, ignoring the `state` filter.")
    varying_config: list[str] = Field(
        description="The config keys in the labels, if this page's runs are all of one sweep or name."
    )
    index: IndexState


class RunGroup(BaseModel):
    """Runs that share a pipeline run, task or sweep."""

    id: str = Field(description="For the parameter `group` of `/runs`.")
    name: str
    total: int = Field(description="How many of its runs match.")
    states: dict[State, int]
    newest: ListedRun
    best: ListedRun | None = Field(
        description="One that has succeeded or is running, if any of those has a number for the metric; else "
        "any other that has. NaN does not count."
    )
    goal: Literal["min", "max"] | None = Field(description="The end of the metric that was taken as best.")


class RunGroupList(BaseModel):
    """One page of groups of runs."""

    groups: list[RunGroup]
    more: bool = Field(description="Whether there is a next page.")
    index: IndexState


class RunFields(BaseModel):
    """The names to filter by. Each field maps the 1,000 commonest to how many runs have them."""

    pipelines: dict[str, int]
    tasks: dict[str, int]
    metrics: dict[str, int]
    config: dict[str, int]
    tags: dict[str, int]
