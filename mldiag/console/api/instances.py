"""Routes that list, start, change and delete TensorBoard and XProf instances."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Response
from pydantic import BaseModel, ConfigDict, Field

from mldiag.console.errors import Problem
from mldiag.console.rendering import as_json
from mldiag.console.request_context import Context, RequestContext, json_route
from mldiag.console.viewer_proxy.instance_rights import InstanceRights, instances_of
from mldiag.model.errors import SettingError
from mldiag.model.quantities import parse_seconds
from mldiag.viewers import subjects
from mldiag.viewers.backends import BACKENDS
from mldiag.viewers.errors import LimitError
from mldiag.viewers.instance import InstanceState, StopReason, SubjectKind
from mldiag.viewers.tensorboard import TENSORBOARD

router = APIRouter(tags=["Instances"])

_DURATION = "From its start to its automatic stop: seconds, or text such as `90min` or `8h`."
InstanceId = Annotated[str, Path(max_length=64, description="An instance's id.")]
RunName = Annotated[str, Field(min_length=1, max_length=4096)]


class InstanceRun(BaseModel):
    """A run that an instance shows."""

    id: str
    name: str
    label: str = Field(description="The config in which it differs from the instance's other runs.")
    directory: str = Field(description="Its summary directory in the store.")


class ViewerInstance(BaseModel):
    """A TensorBoard or XProf instance, running or not."""

    id: str
    viewer: Literal["tensorboard", "xprof"]
    shows: SubjectKind
    title: str
    runs: list[InstanceRun] = Field(description="Empty for an owner who may no longer read them.")
    owner: str
    state: InstanceState
    reason: StopReason | None = Field(description="Why it is stopped or has failed.")
    ending: str | None = Field(description="The reason as a sentence.")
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
    """The instances that you may see, and your limits."""

    instances: list[ViewerInstance] = Field(description="The newest first.")
    limit: int = Field(description="How many TensorBoard instances one user may have, running or not.")
    owned: int = Field(description="How many you have.")
    longest_duration: float = Field(description="The most seconds that a duration may be set to.")
    most_runs: int = Field(description="How many runs one instance may show.")
    idle: float = Field(description="Seconds without use after which an instance stops.")


class InstanceLimitProblem(Problem):
    """The error when you already have as many instances as are allowed."""

    instances: list[ViewerInstance] = Field(description="Yours, the best one to delete first.")


class NewInstance(BaseModel):
    """What a new TensorBoard instance is to show."""

    model_config = ConfigDict(extra="forbid")

    runs: list[RunName] = Field([], max_length=subjects.MAX_RUNS, description="The ids of the runs to show.")
    pipeline_run_of: RunName | None = Field(
        None, description="Or a run's id, to show its whole pipeline run."
    )
    duration: float | str | None = Field(None, description=f"Applies only to a new instance. {_DURATION}")


class InstanceChange(BaseModel):
    """A change to an instance's state or duration."""

    model_config = ConfigDict(extra="forbid")

    state: Literal["running", "stopped"] | None = Field(None, description="Starts it again, or stops it.")
    duration: float | str | None = Field(None, description=_DURATION)


class DeletedInstance(BaseModel):
    """Names the instance that was deleted."""

    id: str


_AT_LIMIT: dict[int | str, dict[str, Any]] = {
    409: {"model": InstanceLimitProblem, "description": "You are at your limit. Delete one, and try again."}
}


@router.get("/instances", response_model=InstanceList)
@json_route("Reading the instances")
def list_instances(context: Context) -> object:
    """The instances on this machine whose runs you may read."""
    rights = InstanceRights(context)
    found = rights.accessible()
    return {
        "instances": rights.describe(filter(rights.may_view, found)),
        "limit": context.options.viewers_per_user,
        "owned": sum(rights.owns(each) and each.backend == TENSORBOARD.name for each in found),
        "longest_duration": context.service(instances_of).longest_duration,
        "most_runs": subjects.MAX_RUNS,
        "idle": context.options.viewer_idle,
    }


@router.post("/instances", response_model=ViewerInstance, responses=_AT_LIMIT)
async def start_instance(context: Context, body: NewInstance) -> Response:
    """Starts TensorBoard on runs or on a pipeline run, and responds once it is serving.

    If an instance already shows exactly that, it is returned, whoever owns it.
    """
    if bool(body.runs) == bool(body.pipeline_run_of):
        raise SettingError("Give either runs or pipeline_run_of.")
    duration = _seconds(body.duration)

    def start() -> dict[str, Any]:
        if body.pipeline_run_of:
            run = context.require_run(body.pipeline_run_of)
            view = subjects.of_pipeline_run(run, context.resolve_run, context.settings, context.options)
        else:
            view = subjects.of_runs(body.runs, context.resolve_run)
        opened = context.service(instances_of).open(TENSORBOARD, view, context.principal.name, duration)
        opened.check()
        return InstanceRights(context).describe([opened.instance])[0]

    return await _start_or_offer(context, start)


@router.get("/instances/{instance}", response_model=ViewerInstance)
@json_route()
def get_instance(context: Context, instance: InstanceId) -> object:
    """One instance."""
    rights = InstanceRights(context)
    return rights.describe([rights.find(instance)])[0]


@router.patch("/instances/{instance}", response_model=ViewerInstance, responses=_AT_LIMIT)
async def change_instance(context: Context, instance: InstanceId, change: InstanceChange) -> Response:
    """Stops it, restarts it, or changes its duration. A duration that has already passed stops it.

    Anyone who may read its runs may start it. Other changes need its owner, an admin, or a user who may edit
    all of its pipelines. If its task was rerun in another location, a start returns the instance that
    replaces it.
    """
    duration = _seconds(change.duration)

    def apply() -> dict[str, Any]:
        rights, instances = InstanceRights(context), context.service(instances_of)
        found = rights.find(instance, change=duration is not None or change.state == "stopped")
        if duration is not None:
            found = instances.set_duration(found, duration)
        if change.state == "stopped":
            found = instances.stop(found)
        elif change.state == "running":
            context.require_access(found.pipelines)
            view = subjects.of_instance(found, context.resolve_run, context.settings, context.options)
            found = instances.open(BACKENDS[found.backend], view, context.principal.name).instance
        return rights.describe([found])[0]

    return await _start_or_offer(context, apply)


@router.delete("/instances/{instance}", response_model=DeletedInstance)
@json_route("Deleting the instance")
def delete_instance(context: Context, instance: InstanceId) -> object:
    """Stops it, and removes it with its local copy of the runs. The store is not touched."""

    context.service(instances_of).delete(InstanceRights(context).find(instance, change=True))
    return {"id": instance}


def _seconds(duration: float | str | None) -> float | None:
    return parse_seconds(duration) if isinstance(duration, str) else duration


async def _start_or_offer(context: RequestContext, work: Callable[[], dict[str, Any]]) -> Response:
    """Runs ``work``. At the user's limit, responds with the instances that they could delete."""
    try:
        return as_json(await context.in_thread(work, "Starting the instance"))
    except LimitError as error:
        own = await asyncio.to_thread(InstanceRights(context).describe, error.instances)
        problem = {"title": "No room for another TensorBoard", "message": str(error), "details": []}
        return as_json({**problem, "instances": own}, 409)
