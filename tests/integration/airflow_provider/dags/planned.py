"""The same plain tasks twice: as they are, and under a plan."""

import datetime
import os
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, TaskGroup, task

from airflow_provider_mldiag import instrument
from airflow_provider_mldiag.operators.bash import MLDiagBashOperator


class TeamOperator(BashOperator):
    def __init__(self, *, word, **kwargs):
        super().__init__(bash_command=f"echo {word}", **kwargs)

    def execute(self, context):
        return super().execute(context).upper()


def note_success(context):
    Path(os.environ["GATES"], f"called-{context['dag'].dag_id}").write_text(context["task"].task_type)


def fail_once(ti):
    if ti.try_number == 1:
        raise RuntimeError("the first try fails")
    return ti.try_number


def build(dag_id):
    defaults = {"retry_delay": datetime.timedelta(0), "run_config": {"dag": "{{ dag.dag_id }}"}}
    with DAG(dag_id, default_args=defaults) as dag:
        with TaskGroup("fit"):
            TeamOperator.partial(task_id="team").expand(word=["a", "b"])
            PythonOperator(task_id="retry", python_callable=fail_once, retries=1)

        @task.bash(on_success_callback=note_success)
        def train_command():
            return "echo {{ ti.task_id }}"

        @task
        def train_function(word) -> dict[str, str]:
            return {"word": word}

        @task
        def train_mapped(number):
            return 2 * number

        @task.short_circuit
        def train_gate():
            return False

        train_function(train_command())
        train_mapped.expand(number=[3])
        train_gate() >> BashOperator(task_id="unnamed", bash_command="true")
    return dag


unplanned = build("unplanned")
planned = instrument(
    build("planned"),
    plan={
        "timezone": "Asia/Tokyo",
        "budget": {"captures": 2},
        "rules": [
            {"tasks": "fit", "profile": "10-12", "ranks": "all", "runs": "first of day"},
            {"tasks": "train_*", "profile": 7, "options": ["memory"]},
        ],
    },
)

with DAG("daily") as daily:
    BashOperator(task_id="train", bash_command="true")
    MLDiagBashOperator(task_id="own", bash_command="true", profile="3", profile_options="{{ 'shapes' }}")
instrument(
    daily,
    plan={
        "timezone": "Europe/Berlin",
        "rules": [
            {"profile": 1, "runs": "* 2 * * *", "ranks": "0-1"},
            {"profile": 2, "runs": "first of day"},
        ],
    },
)
