"""A DAG's tasks as a plan sees them. ``mldiag plan check`` runs this with a DAG file and a file to write."""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

from airflow_provider_mldiag import compat
from airflow_provider_mldiag.operators.gate import MLDiagGateOperator
from airflow_provider_mldiag.policy import patch_operator
from mldiag.model.schedule_text import as_text
from mldiag.model.setting_values import is_set
from mldiag.plans.patterns import PipelineTask


def tasks_of(dag: Any) -> list[Any]:
    """Without gates, which train nothing."""
    return [task for task in dag.tasks if not issubclass(compat.operator_class(task), MLDiagGateOperator)]


def pipeline_task(task: Any) -> PipelineTask:
    group = task.task_group
    aliases = [task.task_display_name, task.task_id.removeprefix(f"{group.group_id}.") if group else ""]
    while group is not None and group.group_id:
        aliases += [group.group_id, group.group_id.rpartition(".")[2]]
        group = group.parent_group
    own = compat.arguments(task).get("profile") if patch_operator.is_covered(task) else None
    return PipelineTask(
        task.task_id,
        tuple(dict.fromkeys(alias for alias in aliases if alias and alias != task.task_id)),
        as_text(own) if is_set(own) else None,
        patch_operator.obstacle(task),
    )


def main(file: str, answer: str) -> None:
    sys.path.append(str(Path(file).parent))  # as Airflow does with a bundle's folder
    dags, errors = compat.load_dags(file)
    if errors:
        sys.exit("\n".join(errors))
    found = {dag.dag_id: [dataclasses.asdict(pipeline_task(task)) for task in tasks_of(dag)] for dag in dags}
    Path(answer).write_text(json.dumps(found), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
