"""The page of a pipeline run: what needs attention, a timeline of its tasks, and what was profiled."""

from __future__ import annotations

import time
from typing import Any

from fastapi import APIRouter, Response

from mldiag.analysis.pipelines import attention, plans
from mldiag.analysis.pipelines.values import PipelineRun, PipelineTask
from mldiag.console.api.pipeline_run import PATH, Access, PipelineRunAccess
from mldiag.console.api.sweeps import MAX_NAMED_RUNS
from mldiag.console.pipeline_run.rows import PHASES, Timeline
from mldiag.console.rendering import redirect, root_of
from mldiag.console.request_context import AttemptSelector, Context
from mldiag.console.state import result_cache
from mldiag.model.errors import StoreError
from mldiag.model.identity import Task
from mldiag.model.links import pipeline_run_page, task_url
from mldiag.store.lineage import Lineage
from mldiag.viewers.subjects import MAX_RUNS

router = APIRouter()

_SECONDS_TO_MEASURE = 3.0  # then the page shows what it has, and its next update goes on
_NEXT_TASK_WITHIN = 600.0  # without an orchestrator to ask, another task may be about to start
_NEIGHBOURS = result_cache(256)
_HISTORIES_READ = 3  # for the neighbours, since a new task has no history
_TASKS_A_SECOND = 60  # a page with many tasks is large, and so is updated less often


@router.get("/runs/{run}/pipeline")
async def pipeline_run_of(context: Context) -> Response:
    def find() -> PipelineRunAccess:
        _, chosen = context.require_attempt(AttemptSelector.of(context.request))
        return PipelineRunAccess.around(context, chosen.run)

    access = await context.in_thread(find)
    return redirect(root_of(context.request) + pipeline_run_page(access.pipeline, access.pipeline_run))


@router.get(PATH)
async def pipeline_run(context: Context, access: Access) -> Response:
    def in_orchestrator(task: PipelineTask) -> str | None:
        identity = Task(*access.pipeline, access.pipeline_run, task.task, task.index)
        return task_url(identity, context.options.airflow_url, context.options.kfp_url)

    def read() -> dict[str, Any]:
        found, now = access.read(_SECONDS_TO_MEASURE), time.time()
        return {
            "found": found,
            "now": now,
            "identity": access.pipeline,
            "neighbours": _neighbours(access, found, now),
            "may_edit": context.principal.may_edit(access.pipeline),
            "timeline": Timeline(found, now),
            "phase_titles": PHASES,
            "most_in_tensorboard": MAX_RUNS,
            "most_plotted": MAX_NAMED_RUNS,
            "in_orchestrator": in_orchestrator,
            "attention": attention,
            "plans": plans,
        }

    values = await context.in_thread(read, "Reading the pipeline run")
    interval = _interval(values["found"], context.settings.store_is_local, values["now"])
    return context.page("pipeline_run.html", values, interval)


def _neighbours(access: PipelineRunAccess, found: PipelineRun, now: float) -> list[str | None]:
    """Returns the previous and the next pipeline run, going by the histories of the first tasks."""
    context, settings = access.context, access.context.settings
    if context.console.embedded:  # the orchestrator's page around the frame would go on naming this one
        return []
    first = [(task, task.run_id) for task in found.tasks if task.run_id][:_HISTORIES_READ]

    def find() -> list[str | None]:
        pairs = []
        for each, run_id in first:
            task = Task(*access.pipeline, found.pipeline_run, each.task, each.index)
            lineage = Lineage([settings.store], task, task.run_name, settings.allowed_stores)
            pairs.append(lineage.neighbours(run_id, found.pipeline_run))
        return [next(filter(None, side), None) for side in zip(*pairs, strict=True)]

    period = now // (10 if settings.store_is_local else 600)
    try:
        return context.cached(_NEIGHBOURS, (period, *(run_id for _, run_id in first)), find)
    except StoreError:
        return []


def _interval(found: PipelineRun, is_local: bool, now: float) -> float:
    """Returns the seconds between updates. They never stop, since a finished task can be cleared."""
    if found.unmeasured:
        return 1.0
    is_active = found.ended_at is None or now - found.ended_at < _NEXT_TASK_WITHIN
    usual = (2.0 if is_local else 10.0) if is_active else (10.0 if is_local else 30.0)
    return max(usual, len(found.tasks) // _TASKS_A_SECOND)
