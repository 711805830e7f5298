"""A task that is slow on purpose. Its log ends with a finding, which names the function and its line."""

import shlex
import sys
from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

SCRIPT = Path(__file__).parent / "training" / "train_slowly.py"

with DAG("mldiag_slow_example", schedule=None, tags=["mldiag"]):
    MLDiagBashOperator(task_id="train_slowly", bash_command=shlex.join([sys.executable, str(SCRIPT)]))
