"""Trains one model as a command and as a function. The comments mark what differs from plain Airflow."""

import shlex
import sys
from pathlib import Path

from airflow.sdk import dag, task

from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

SCRIPT = Path(__file__).parent / "training" / "train.py"


@dag(dag_id="mldiag_example", schedule=None, params={"steps": 300}, tags=["mldiag"])
def example():
    as_command = MLDiagBashOperator(  # was BashOperator
        task_id="train_command",
        bash_command=shlex.join([sys.executable, str(SCRIPT)]) + " --steps {{ params.steps }}",
        profile="100-110",
        run_config={"steps": "{{ params.steps }}", "learning_rate": 0.02},
    )

    @task.mldiag(profile="100-110", run_config={"learning_rate": 0.05})  # was @task
    def train_function(params=None):
        from training.train import train

        return train(steps=params["steps"], learning_rate=0.05)

    @task
    def compare(ti=None):
        for task_id in ("train_command", "train_function"):
            run_id = ti.xcom_pull(task_ids=task_id, key="mldiag_run_id")
            last = ti.xcom_pull(task_ids=task_id, key="mldiag_metrics")
            print(f"{task_id}: run {run_id} ended with loss {last['loss']:.4f}")

    as_command >> train_function() >> compare()


example()
