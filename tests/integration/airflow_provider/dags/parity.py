"""The same tasks twice: with Airflow's operators, and with mldiag's."""

import datetime
import logging
import time

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
from airflow_provider_mldiag.operators.python import MLDiagPythonOperator
from mldiag import metrics


def greet(who, params, templates_dict):
    logging.getLogger("trainer").info("through logging")
    print("through print")
    metrics.record({"loss": 0.25, "diverged": float("nan")})
    return [who, params["word"], templates_dict["dag"]]


def skip():
    raise AirflowSkipException("nothing to do")


def fail_once(ti):
    metrics.record("try", ti.try_number)
    if ti.try_number == 1:
        raise RuntimeError("the first try fails")
    return ti.try_number


async def later():
    metrics.record("loss", 1)
    return "awaited"


def build(dag_id, bash, python, decorator):
    defaults = {"retry_delay": datetime.timedelta(0), "run_config": {"word": "{{ params.word }}"}}
    brief = {"execution_timeout": datetime.timedelta(seconds=6)}
    with DAG(dag_id, params={"word": "hello"}, default_args=defaults) as dag:
        bash(task_id="last_line", bash_command="echo first; echo {{ params.word }} >&2")
        bash(task_id="silent", bash_command="true")
        bash(task_id="script", bash_command="parity.sh", output_processor=str.upper)
        bash(task_id="own_env", bash_command='echo "$ONLY ${GATES:-unset}"', env={"ONLY": "this"})
        bash(task_id="bash_skip", bash_command="exit 42", skip_on_exit_code=range(40, 45))
        bash(task_id="bash_fail", bash_command="exit 3")
        bash(task_id="bash_timeout", bash_command="sleep 300", **brief)
        bash.partial(task_id="bash_mapped").expand(bash_command=["echo a", "echo b", "echo c"])
        python(
            task_id="value", python_callable=greet, op_args=["{{ ti.task_id }}"], templates_dict={"dag": "d"}
        )
        python(task_id="python_skip", python_callable=skip)
        python(task_id="python_retry", python_callable=fail_once, retries=1)
        python(task_id="python_timeout", python_callable=lambda: time.sleep(300), **brief)
        python(task_id="python_async", python_callable=later)

        @decorator
        def split() -> dict[str, int]:
            return {"one": 1, "two": 2}

        @decorator(task_id="doubled")
        def double(number, factor):
            return number * factor

        double.partial(factor=split()["two"]).expand(number=[1, 2])
    return dag


plain = build("plain", BashOperator, PythonOperator, task)
wrapped = build("wrapped", MLDiagBashOperator, MLDiagPythonOperator, task.mldiag)
