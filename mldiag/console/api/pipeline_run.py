"""Routes that read a whole pipeline run, and profile its running tasks."""

from __future__ import annotations

import dataclasses
import math
from typing import Annotated

from fastapi import APIRouter, Depends, Path
from pydantic import BaseModel, ConfigDict, Field

from mldiag.analysis.pipelines.profiling import TaskCapture, profile_running
from mldiag.analysis.pipelines.reader import PipelineRunReader, task_of
from mldiag.analysis.pipelines.values import PipelineRun
from mldiag.console.request_context import ENCODED, Context, NamedPipeline, RequestContext, RunId, json_route
from mldiag.console.state import chunk_cache_of, result_cache
from mldiag.model.errors import SettingError
from mldiag.model.identity import Pipeline
from mldiag.model.links import from_url_segment
from mldiag.model.requests import MOST_STEPS
from mldiag.model.schedule import Length
from mldiag.model.schedule_text import parse_duration
from mldiag.store.run import Run

router = APIRouter(tags=["Pipelines"])

PATH = "/pipelines/{orchestrator}/{deployment}/{pipeline}/runs/{pipeline_run}"
_READERS = result_cache(64)


class PipelineCaptureRequest(BaseModel):
    """How long to profile. By default it is 5 steps, or 2 s for a task that is not making steps."""

    model_config = ConfigDict(extra="forbid")

    duration: str | float | None = Field(None, description="Such as `2s`, or seconds.")
    steps: int | None = Field(None, ge=1, le=MOST_STEPS)


class PipelineCaptures(BaseModel):
    """What was requested of each running task, or why nothing was."""

    tasks: list[TaskCapture]


@dataclasses.dataclass(frozen=True)
class PipelineRunAccess:
    """One pipeline run that the request's user may read. Its methods block."""

    context: RequestContext
    pipeline: Pipeline
    pipeline_run: str

    @classmethod
    def around(cls, context: RequestContext, run: Run) -> PipelineRunAccess:
        task = task_of(run)
        access = cls(context, task.of_pipeline, task.pipeline_run)
        access.reader().include(run)
        return access

    def reader(self, edit: bool = False) -> PipelineRunReader:
        """Checks the rights, and returns the reader that all users of this pipeline run share."""
        context, key = self.context, (self.pipeline, self.pipeline_run)
        context.require_access([self.pipeline], edit)
        cache = context.service(chunk_cache_of)
        return context.cached(_READERS, key, lambda: PipelineRunReader(context.settings, *key, cache))

    def read(self, seconds: float = math.inf) -> PipelineRun:
        ask = self.context.console.orchestrated_tasks
        return self.reader().read(lambda: ask(self.pipeline, self.pipeline_run), seconds)


async def _access(
    context: Context,
    named: NamedPipeline,
    pipeline_run: Annotated[str, Path(description=f"The orchestrator's id of its run, {ENCODED}")],
) -> PipelineRunAccess:
    return PipelineRunAccess(context, named, from_url_segment(pipeline_run))


Access = Annotated[PipelineRunAccess, Depends(_access)]


@router.get("/runs/{run}/pipeline", response_model=PipelineRun)
@json_route("Reading the pipeline run")
def get_pipeline_run_of(context: Context, run: RunId) -> object:
    """The pipeline run that a run belongs to, as `mldiag pipeline --json` gives it."""
    return PipelineRunAccess.around(context, context.require_run(run).attempts[-1].run).read().as_json()


@router.get(PATH, response_model=PipelineRun)
@json_route("Reading the pipeline run")
def get_pipeline_run(context: Context, access: Access) -> object:
    """A pipeline run: what needs attention, and each task. It has no tasks before the first has started."""
    return access.read().as_json()


@router.post(f"{PATH}/profiles", response_model=PipelineCaptures)
@json_route("Requesting the captures")
def profile_pipeline_run(context: Context, access: Access, body: PipelineCaptureRequest) -> object:
    """Asks each running task for a capture on all of its ranks. It needs edit rights."""
    reader = access.reader(edit=True)
    if body.duration is not None and body.steps is not None:
        raise SettingError("Give either a duration, such as 2s, or a number of steps, such as 5.")
    seconds = None if body.duration is None else parse_duration(body.duration)
    length = Length(body.steps, seconds) if body.steps or seconds else None
    tasks = access.read(seconds=0).tasks
    return {"tasks": list(map(dataclasses.asdict, profile_running(reader.running(), tasks, length)))}
