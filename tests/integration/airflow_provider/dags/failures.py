"""Tasks that fail, each for a cause. Their callback writes what an alert would say."""

import os
import time
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, task

import mldiag
from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
from airflow_provider_mldiag.retries import RetryByCause


def alert(context):
    error = context["exception"]
    Path(os.environ["GATES"], f"alert-{context['ti'].task_id}").write_text(f"{type(error).__name__}: {error}")


POLICY = RetryByCause(capacity_delay=timedelta(seconds=8))
SHARED = {"retries": 1, "retry_delay": timedelta(0), "retry_policy": POLICY, "on_failure_callback": alert}
LINES = {"disk": "No space left on device", "capacity": "Resources are insufficient in region", "mute": ""}

with DAG("failures", default_args=SHARED):
    for name, line in LINES.items():
        MLDiagBashOperator(task_id=name, bash_command=f"echo '{line}'; exit 3")
    MLDiagBashOperator(task_id="slow", bash_command="sleep 60", execution_timeout=timedelta(seconds=4))

    @task.mldiag
    def bug():
        return {}["absent"]

    @task.mldiag(stop_on="non_finite_loss")
    def diverged():
        for _ in mldiag.steps(range(600)):
            mldiag.metrics.record("loss", float("nan"))
            time.sleep(0.1)

    bug()
    diverged()
