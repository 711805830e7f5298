"""TensorBoard and XProf instances."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Response
from pydantic import BaseModel, ConfigDict, Field

from mldiag.console.errors import Problem
from mldiag.console.rendering import as_json
from mldiag.console.request_context import RequestContext, Visiting
from mldiag.console.viewer_proxy.instance_rights import InstanceRights, instances_of
from mldiag.model.errors import SettingError
from mldiag.model.quantities import parse_seconds
from mldiag.viewers import subjects
from mldiag.viewers.backends import BACKENDS
from mldiag.viewers.errors import LimitError
from mldiag.viewers.instance import Kind, Reason, State
from mldiag.viewers.tensorboard import TENSORBOARD

router = APIRouter(tags=["Instances"])

_DURATION = "From its start to its automatic stop: seconds, or text such as `90min` or `8h`."
InstanceId = Annotated[str, Path(max_length=64, description="An instance's id.")]
RunName = Annotated[str, Field(min_length=1, max_length=4096)]


class InstanceRun(BaseModel):
    id: str
    name: str
    directory: str = Field(description="Its summary directory in the store.")


class Instance(BaseModel):
    id: str
    viewer: Literal["tensorboard", "xprof"]
    shows: Kind
    title: str
    runs: list[InstanceRun] = Field(description="Empty for an owner who may no longer read them.")
    owner: str
    state: State
    reason: Reason | None = Field(description="Why it is stopped or has failed.")
    ending: str | None = Field(description="The same as a sentence.")
    started_at: float
    used_at: float
    duration: float = Field(description="Seconds from a start to the automatic stop.")
    seconds_left: float | None = Field(description="Null unless it is starting or running.")
    url: str | None = Field(description="Where it serves, relative to the console's root.")
    link: str | None = Field(
        description="Starts and opens it, relative to the console's root. Share this one."
    )
    may_change: bool = Field(description="Whether you may stop, change and delete it.")


class InstanceList(BaseModel):
    instances: list[Instance] = Field(description="The newest first.")
    limit: int = Field(description="How many TensorBoard instances one user may have, running or not.")
    owned: int = Field(description="How many you have.")
    idle: float = Field(description="Seconds without use after which an instance stops.")


class AtTheLimit(Problem):
    instances: list[Instance] = Field(description="Yours, the best one to delete first.")


class NewInstance(BaseModel):
    model_config = ConfigDict(extra="forbid")

    runs: list[RunName] = Field([], max_length=subjects.MOST_RUNS, description="The ids of the runs to show.")
    pipeline_run_of: RunName | None = Field(
        None, description="Or a run's id, to show its whole pipeline run."
    )
    duration: float | str | None = Field(None, description=f"For one that is new. {_DURATION}")


class InstanceChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    state: Literal["running", "stopped"] | None = Field(None, description="Starts it again, or stops it.")
    duration: float | str | None = Field(None, description=_DURATION)


class DeletedInstance(BaseModel):
    id: str


_FULL: dict[int | str, dict[str, Any]] = {
    409: {"model": AtTheLimit, "description": "You have no room. Delete one, and send the request again."}
}


@router.get("/instances", response_model=InstanceList)
async def list_instances(visit: Visiting) -> Response:
    """The instances on this machine whose runs you may read."""

    def read() -> dict[str, Any]:
        rights = InstanceRights(visit)
        found = rights.within_reach()
        return {
            "instances": rights.describe(filter(rights.may_view, found)),
            "limit": visit.options.viewers_per_user,
            "owned": sum(rights.owns(each) and each.backend == TENSORBOARD.name for each in found),
            "idle": visit.options.viewer_idle,
        }

    return as_json(await visit.patiently(read, "Reading the instances"))


@router.post("/instances", response_model=Instance, responses=_FULL)
async def start_instance(visit: Visiting, wanted: NewInstance) -> Response:
    """Starts TensorBoard on runs or on a pipeline run, and answers once it serves.

    If an instance shows exactly that already, it is the answer, whoever owns it.
    """
    if bool(wanted.runs) == bool(wanted.pipeline_run_of):
        raise SettingError("Give either runs or pipeline_run_of.")
    duration = _seconds(wanted.duration)

    def start() -> dict[str, Any]:
        if wanted.pipeline_run_of:
            run = visit.open(wanted.pipeline_run_of)
            showing = subjects.of_pipeline_run(run, visit.locate, visit.settings, visit.options)
        else:
            showing = subjects.of_runs(wanted.runs, visit.locate)
        opened = visit.console.part(instances_of).open(TENSORBOARD, showing, visit.visitor.name, duration)
        opened.check()
        return InstanceRights(visit).describe([opened.instance])[0]

    return await _answer(visit, start)


@router.get("/instances/{instance}", response_model=Instance)
async def get_instance(visit: Visiting, instance: InstanceId) -> Response:
    """One instance."""
    rights = InstanceRights(visit)
    return as_json(await visit.patiently(lambda: rights.describe([rights.find(instance)])[0]))


@router.patch("/instances/{instance}", response_model=Instance, responses=_FULL)
async def change_instance(visit: Visiting, instance: InstanceId, change: InstanceChange) -> Response:
    """Stops it, starts it again, or changes its duration. A duration that is over already stops it.

    Whoever may read its runs may start it. The rest is for its owner, an admin, or whoever may edit all of
    its pipelines. If its task has been rerun in another location, the answer to a start is its successor.
    """
    duration = _seconds(change.duration)

    def apply() -> dict[str, Any]:
        rights, instances = InstanceRights(visit), visit.console.part(instances_of)
        found = rights.find(instance, change=duration is not None or change.state == "stopped")
        if duration is not None:
            found = instances.set_duration(found, duration)
        if change.state == "stopped":
            found = instances.stop(found)
        elif change.state == "running":
            visit.require(found.pipelines)
            showing = subjects.of_instance(found, visit.locate, visit.settings, visit.options)
            found = instances.open(BACKENDS[found.backend], showing, visit.visitor.name).instance
        return rights.describe([found])[0]

    return await _answer(visit, apply)


@router.delete("/instances/{instance}", response_model=DeletedInstance)
async def delete_instance(visit: Visiting, instance: InstanceId) -> Response:
    """Stops it, and removes it with its local copy of the runs. The store is not touched."""

    def delete() -> None:
        visit.console.part(instances_of).delete(InstanceRights(visit).find(instance, change=True))

    await visit.patiently(delete, "Deleting the instance")
    return as_json({"id": instance})


def _seconds(duration: float | str | None) -> float | None:
    return parse_seconds(duration) if isinstance(duration, str) else duration


async def _answer(visit: RequestContext, work: Callable[[], dict[str, Any]]) -> Response:
    try:
        return as_json(await visit.patiently(work, "Starting the instance"))
    except LimitError as error:
        own = await asyncio.to_thread(InstanceRights(visit).describe, error.instances)
        problem = {"title": "No room for another TensorBoard", "message": str(error), "details": []}
        return as_json({**problem, "instances": own}, 409)
