"""A pipeline of five training tasks under a plan, for the Diagnostics tabs of a DAG run and of a DAG.

Trigger it once as it is, and then with ``trouble``: one task is then slow, one retries, and one fails.
"""

import math
import shlex
import sys
from datetime import timedelta
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, task

from airflow_provider_mldiag import instrument
from mldiag import Plan, Rule

SCRIPT = Path(__file__).parent / "training" / "train_slowly.py"


def train(steps=1000, learning_rate=0.02):
    from training.train import train

    loss = train(steps, learning_rate)
    if not math.isfinite(loss):
        raise FloatingPointError(f"the loss is {loss}")
    return loss


with DAG("mldiag_pipeline_example", schedule=None, params={"trouble": False}, tags=["mldiag"]) as dag:

    @task
    def pretrain():
        return train()

    @task(map_index_template="lr={{ task.op_kwargs.learning_rate }}")
    def sweep(learning_rate):
        return train(learning_rate=learning_rate)

    command = shlex.join([sys.executable, str(SCRIPT)]) + " {{ '' if params.trouble else '--fixed' }}"
    finetune = BashOperator(task_id="finetune", bash_command=command)

    @task(retries=1, retry_delay=timedelta(seconds=1))
    def distill(params=None, ti=None):
        if params["trouble"] and ti.try_number == 1:
            train(steps=400)
            raise ConnectionResetError(104, "Connection reset by peer")
        return train()

    @task
    def reward_model(params=None):
        return train(learning_rate=2 if params["trouble"] else 0.02)

    @task
    def publish():
        print("publishing the models")

    trials = sweep.expand(learning_rate=[0.005, 0.05])
    pretrain() >> [trials, finetune, distill(), reward_model()] >> publish()

rules = [
    Rule("pretrain", "100-110", runs="first of day"),
    Rule(["finetune", "distill"], "100-105"),
    Rule(["pretrain", "sweep", "reward_model"], "on slowdown for 5"),
]
instrument(dag, plan=Plan(rules), tags=["example"])
