"""Applies a plan to plain Airflow tasks, to profile the first DAG run of each day and any slowdown."""

import shlex
import sys
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, task

from airflow_provider_mldiag import instrument

SCRIPT = Path(__file__).parent / "training" / "train.py"

with DAG("mldiag_plan_example", schedule=None, tags=["mldiag"]) as dag:
    slow = BashOperator(task_id="train_slow", bash_command=shlex.join([sys.executable, str(SCRIPT)]))

    @task
    def train_fast():
        from training.train import train

        return train(learning_rate=0.05)

    @task
    def report(*losses):
        print(f"the lowest loss is {min(map(float, losses)):.4f}")

    report(slow.output, train_fast())

instrument(dag, plan="plan.yaml")
