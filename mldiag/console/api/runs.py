"""One run."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from mldiag.console.api.shapes import Number
from mldiag.console.rendering import as_json
from mldiag.console.request_context import AttemptId, RunId, Visiting, attempt_of
from mldiag.model.identity import Task
from mldiag.model.states import State
from mldiag.store.attempts import Host

router = APIRouter(tags=["Runs"])


class RunAttempt(BaseModel):
    id: str
    number: int = Field(description="From 1, by start.")
    try_number: int | None = Field(description="The orchestrator's own count.")
    state: State
    exit_code: int | None
    signal: str | None
    error: str | None
    started_at: float
    ended_at: float | None
    step: int | None
    last_metrics: dict[str, Number]
    step_timing: Literal["device", "host"] | None
    hosts: list[Host]
    store: str


class RunEvent(BaseModel):
    kind: str
    time: float
    message: str
    rank: int | None = Field(description="The rank that it is about.")
    attempt: str
    host: str


class RunDetails(BaseModel):
    id: str
    name: str
    state: State = Field(description="That of the newest attempt.")
    task: Task | None
    task_url: str | None = Field(description="The task in its orchestrator, where that address is known.")
    may_edit: bool
    attempts: list[RunAttempt]
    attempt: str = Field(description="The id of the attempt that the fields below describe.")
    config: dict[str, Any]
    environment: dict[str, Any]
    profile: str = Field(description="The schedule.")
    tensorboard_dir: str
    events: list[RunEvent]
    problems: list[str] = Field(description="Files that could not be read.")


@router.get("/runs/{run}", response_model=RunDetails)
async def get_run(visit: Visiting, run: RunId, attempt: AttemptId = None) -> Response:
    """A run with its attempts and their hosts, and the config and events of one attempt: the newest."""

    def read() -> dict[str, Any]:
        located = visit.open(run)
        chosen = attempt_of(located, attempt)
        stored, info = chosen.run, chosen.run.info(chosen.attempt.id)
        return {
            "id": located.id,
            "name": stored.name,
            "state": located.attempts[-1].attempt.state,
            "task": stored.task and dataclasses.asdict(stored.task),
            "task_url": visit.task_url(chosen, info),
            "may_edit": all(map(visit.visitor.may_edit, located.pipelines)),
            "attempts": [
                {**dataclasses.asdict(each.attempt), "number": each.number, "store": each.run.store}
                for each in located.attempts
            ],
            "attempt": chosen.attempt.id,
            "config": info.config,
            "environment": info.environment,
            "profile": info.profile,
            "tensorboard_dir": stored.tensorboard_dir,
            "events": chosen.events,
            "problems": stored.problems,
        }

    return as_json(await visit.patiently(read))
