"""The tab on an Airflow task instance, which redirects to the task's run."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlencode

from airflow.models.dagbag import DBDagBag
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from fastapi import APIRouter, Response
from sqlalchemy import select

from airflow_provider_mldiag.identity import has_a_run, is_in_a_loop
from mldiag.console.rendering import Notice, redirect
from mldiag.console.request_context import Context
from mldiag.index.entries import pipeline_run_of
from mldiag.index.groups import group_id
from mldiag.model.identity import Task
from mldiag.model.links import url_segment

router = APIRouter()


@router.get("/task")
async def open_task(
    context: Context, dag_id: str, run_id: str, task_id: str, map_index: str = ""
) -> Response:
    # For a task that is not mapped, Airflow sends -1, or leaves "{MAP_INDEX}" as it is.
    index = int(map_index) if re.fullmatch(r"[0-9]{1,9}", map_index) else None
    task = Task("airflow", context.settings.deployment, dag_id, run_id, task_id, index)

    def address() -> str:
        context.require_access([task.of_pipeline])
        if not context.resolve_run(task.run_id).attempts:
            operator = _require_recording_operator(task)
            # Airflow does not tell a tab which iteration is selected, so the tab lists them all.
            if is_in_a_loop(operator):
                return "./?" + urlencode({"group": group_id(pipeline_run_of(task)), "task": task_id})
        return f"./runs/{url_segment(task.run_id)}"

    return redirect(await context.in_thread(address))


def _require_recording_operator(task: Task) -> Any:
    """Returns the task's operator, or raises a Notice if the task will record no run."""
    operator = _operator_of(task)
    if operator is None:
        text = f"{task.pipeline} has no task {task.task} in a DAG run {task.pipeline_run}."
        raise Notice("Not found", text, status=404)
    if not has_a_run(operator):
        raise Notice(
            "This task records no run",
            f"{task.task} is not one of mldiag's tasks, so it has no metrics, profiles or TensorBoard.",
            details=(
                "Write it with MLDiagBashOperator, MLDiagPythonOperator or @task.mldiag, "
                "or pass its DAG to airflow_provider_mldiag.instrument.",
            ),
        )
    if task.index is None and operator.get_needs_expansion():
        raise Notice("This task is mapped", "Each map index has a run of its own. Open one of them.")
    return operator


def _operator_of(task: Task) -> Any | None:
    """Returns the task's operator as it was in that DAG run."""
    with create_session() as session:
        wanted = select(DagRun).where(DagRun.dag_id == task.pipeline, DagRun.run_id == task.pipeline_run)
        dag_run = session.scalar(wanted)
        dag = DBDagBag().get_dag_for_run(dag_run, session) if dag_run else None
        return dag.task_dict.get(task.task) if dag else None
