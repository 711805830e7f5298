"""Tasks that hold secrets, wait, or die."""

import os
import shlex
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, Variable, task

from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
from mldiag import metrics

TRAIN = shlex.join([sys.executable, str(Path(__file__).parent / "training/train.py")])


class TeamOperator(MLDiagBashOperator):
    pass


with DAG("secrets"):
    MLDiagBashOperator(
        task_id="templated",
        bash_command="echo 'the word is {{ conn.db.password }}'",
        run_config={"note": "{{ conn.db.password }}"},
    )

    @task.mldiag
    def fetched():
        value = Variable.get("service_api_key")
        print("the word is", value)
        raise ValueError(value)

    fetched()

with DAG("deaths"):

    @task.mldiag
    def killed():
        metrics.record("loss", 1)
        os.kill(os.getpid(), signal.SIGKILL)

    killed()
    TeamOperator(task_id="before_start", bash_command="touch $GATES/started", profile="{{ '5-1' }}")

with DAG("stopped"):

    @task.mldiag
    def function():
        metrics.record("loss", 1)
        time.sleep(300)

    function()
    MLDiagBashOperator(task_id="command", bash_command="sleep 300")

with DAG("live"):
    MLDiagBashOperator(
        task_id="train",
        bash_command=f"{TRAIN}; until [ -e $GATES/open ]; do sleep 0.2; done",
        profile="5",
    )


with DAG(
    "hung_store",
    default_args={"store": "{{ dag_run.conf.store }}", "execution_timeout": timedelta(seconds=15)},
):
    MLDiagBashOperator(task_id="command", bash_command="echo result")
    task.mldiag(task_id="function")(lambda: "result")()
