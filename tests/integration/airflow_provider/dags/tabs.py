"""Tasks for the tests of the tabs: some record a run, and others end without one, each for its own reason."""

import os
import time
from datetime import timedelta
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, get_current_context, task

import mldiag
from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
from mldiag import metrics

with DAG("tuning"):

    @task.mldiag(map_index_template="rate {{ task.op_kwargs.rate }}")
    def trial(rate):
        metrics.record("loss", rate)

    @task.mldiag(map_index_template="{{ city }}")
    def named_late(number):
        get_current_context()["city"] = "Lisbon"

    trial.expand(rate=[0.1, 0.01])
    named_late.expand(number=[0])
    MLDiagBashOperator(
        task_id="flaky",
        bash_command="echo try {{ ti.try_number }}; test {{ ti.try_number }} != 1",
        retries=1,
        retry_delay=timedelta(0),
    )

with DAG("nightly"):

    @task.mldiag(tags=["sweep", "{{ dag.dag_id }}"])
    def fit(lr, run_id=None):
        for step in mldiag.steps(range(10**6)):
            metrics.record("loss", lr + 1 / (step + 1))
            time.sleep(0.05)
            if Path(os.environ["GATES"], run_id).exists():
                break

    fit.expand(lr=[0.1, 0.01])
    command = "seq 300; echo 'torch.OutOfMemoryError: CUDA out of memory.'; seq 300; exit 1"
    broken = MLDiagBashOperator(task_id="broken", bash_command=command)
    broken >> MLDiagBashOperator(task_id="evaluate", bash_command="true")

with DAG("no_runs"):
    wrong = MLDiagBashOperator(task_id="wrong_schedule", bash_command="true", profile="{{ 'soon' }}")
    wrong >> MLDiagBashOperator(task_id="after_failure", bash_command="true")
    wrong >> MLDiagBashOperator(task_id="marked", bash_command="true")
    start = EmptyOperator(task_id="start")
    start >> MLDiagBashOperator(task_id="skipped", bash_command="true", trigger_rule="all_failed")

with DAG("adopted"):
    # The test adds mldiag to this task after it has run.
    operator = MLDiagBashOperator if os.environ.get("ADOPTED") else BashOperator
    operator(task_id="train", bash_command="true")

with DAG("pooled"):
    # The tests keep this task from starting by taking away its pool's slots.
    MLDiagBashOperator(task_id="train", bash_command="echo try {{ ti.try_number }}", pool="held")
