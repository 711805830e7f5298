"""The tabs on task instances, DAG runs and DAGs in Airflow. Each redirects to a page of the console."""

from __future__ import annotations

import re
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response

from airflow_provider_mldiag.console.no_run import MissingRuns, not_recorded
from airflow_provider_mldiag.console.task_instances import TaskInstances, current_kind
from mldiag.console.rendering import Notice, redirect
from mldiag.console.request_context import Context, RequestContext, RunId, json_route
from mldiag.console.state import Console
from mldiag.index.entries import pipeline_run_of
from mldiag.index.groups import group_id
from mldiag.model.identity import Pipeline, Task
from mldiag.model.links import pipeline_page, pipeline_run_page, url_segment
from mldiag.model.orchestrated import OrchestratedTask
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()
_CONTRADICTIONS = {"success": ("failed", "cancelled", "lost"), "failed": ("succeeded",)}


def missing_runs_of(console: Console) -> MissingRuns:
    return MissingRuns(TaskInstances(console.settings.deployment), console.settings)


@router.get("/dag")
async def open_dag(context: Context, dag_id: str) -> Response:
    return redirect("./" + pipeline_page(await _readable(context, dag_id)))


@router.get("/dag-run")
async def open_dag_run(context: Context, dag_id: str, run_id: str) -> Response:
    return redirect("./" + pipeline_run_page(await _readable(context, dag_id), run_id))


@router.get("/task")
async def open_task(
    context: Context,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: str = "",
    try_number: Annotated[int | None, Query(alias="try", ge=1)] = None,
    page: Annotated[str, Query(pattern="^(/[a-z]+)?$")] = "",
) -> Response:
    """Opens a page of the task's run: of the given try, or else of its current one."""
    await _readable(context, dag_id)
    # For a task that is not mapped, Airflow sends -1, or leaves "{MAP_INDEX}" as it is.
    index = int(map_index) if re.fullmatch(r"[0-9]{1,9}", map_index) else None
    task = Task("airflow", context.settings.deployment, dag_id, run_id, task_id, index)
    missing = context.service(missing_runs_of)

    def address() -> str:
        run, known = context.resolve_run(task.run_id), missing.instances.of_run(task.run_id, task)
        if known is None and not run.attempts:
            return _list_of_instances(task, missing.instances)
        if known and not try_number:
            run = run.as_known_to(known)
            if not run.attempt_of(known) and not (_shows_the_failure(known) and run.attempts):
                raise missing.notice(known, run)
        return f"./runs/{url_segment(task.run_id)}{page}" + (f"?try={try_number}" if try_number else "")

    return redirect(await context.in_thread(address))


@router.get("/runs/{run}/task-state")
@json_route()
def task_state(context: Context, run_id: RunId, attempt: str, since: str = "") -> dict[str, Any]:
    """Tells a page that shows ``attempt`` what Airflow knows and the store does not.

    Pages ask every few seconds, so the store is read only if the task has changed ``since`` that version.
    """
    missing = context.service(missing_runs_of)
    task = missing.instances.remembered(run_id) or context.require_run(run_id).task
    if task:
        context.require_access([task.of_pipeline])
    known = task and missing.instances.of_run(run_id, task)
    if not task or not known:
        return {"version": "absent"}
    version = f"{known.pipeline_run_created_at} {known.try_number} {known.state} {known.label}"
    if version == since:
        return {"version": version}
    run = context.resolve_run(run_id).as_known_to(known)
    current = run.attempt_of(known)
    is_outdated = current.attempt.id != attempt if current else not _shows_the_failure(known)
    return {
        "version": version if current or known.state != "running" else "starting",
        "task": [task.pipeline, task.pipeline_run, task.task, task.index],
        "label": known.label,
        "note": _note(known, current, attempt) if current else f"{missing.notice(known, run).title}.",
        "is_outdated": is_outdated,
        "has_started": current is not None,
    }


async def _readable(context: RequestContext, dag_id: str) -> Pipeline:
    pipeline = Pipeline("airflow", context.settings.deployment, dag_id)
    if not await context.in_thread(lambda: context.principal.may_read(pipeline)):
        raise Notice("No access", "Diagnostics need the right to read this DAG's task logs.", status=403)
    return pipeline


def _shows_the_failure(task: OrchestratedTask) -> bool:
    """Returns whether to show the last try in place of the next, since its failure is why the task waits."""
    return task.state == "up_for_retry"


def _note(task: OrchestratedTask, current: LocatedAttempt, shown: str) -> str | None:
    if current.attempt.id != shown:
        return f"{current.title} is running." if current.attempt.state == "running" else None
    if current.attempt.state in _CONTRADICTIONS.get(task.state, ()):
        return f"In Airflow, this task's state is {task.state}."
    return None


def _list_of_instances(task: Task, instances: TaskInstances) -> str:
    """Returns the address of the runs of a mapped or looped task. For any other, it raises a Notice."""
    kind = current_kind(task)
    if kind is None:
        text = f"{task.pipeline} has no task {task.task} in a DAG run {task.pipeline_run}."
        raise Notice("Not found", text, status=404)
    if not kind.records_a_run:
        raise not_recorded(task.task)
    # Airflow does not tell a tab which iteration is selected, so the tab lists them all.
    if kind.is_in_a_loop or (kind.is_mapped and task.index is None):
        return "./?" + urlencode({"group": group_id(pipeline_run_of(task)), "task": task.task})
    siblings = instances.of_pipeline_run(task.of_pipeline, task.pipeline_run, task.task)
    if any(each.task.index is None and not each.is_finished for each in siblings) and kind.is_mapped:
        raise Notice("Waiting for the run to start", "Airflow has not expanded this task yet.", refresh=5)
    lacks = "no such task" if task.index is None else f"no map index {task.index} of {task.task}"
    raise Notice("Not found", f"The DAG run {task.pipeline_run} has {lacks}.", status=404)
