"""Gets steps, metrics and a profile from a PyTorch script that never imports mldiag. It needs torch."""

import shlex
import sys
from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

SCRIPT = Path(__file__).parent / "training" / "train_torch.py"

with DAG("mldiag_torch_example", schedule=None, tags=["mldiag"]):
    MLDiagBashOperator(  # was BashOperator
        task_id="train",
        bash_command=shlex.join([sys.executable, str(SCRIPT), "--log-dir", "runs"]),
        profile="100-110",  # a step is one update by the optimizer
        profile_options={"shapes": True},
        summary_dir="runs",  # its scalars become metrics, and its histograms show in TensorBoard
    )
