"""A task that fails on purpose. Its log ends with a verdict, which tells Airflow not to retry it."""

import shlex
import sys
from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
from airflow_provider_mldiag.retries import RetryByCause

SCRIPT = Path(__file__).parent / "training" / "diverge.py"

with DAG("mldiag_failure_example", schedule=None, tags=["mldiag"]):
    MLDiagBashOperator(
        task_id="diverge",
        bash_command=shlex.join([sys.executable, str(SCRIPT)]),
        retries=3,
        retry_policy=RetryByCause(),
    )
