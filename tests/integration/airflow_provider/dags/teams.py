"""Two DAGs, on which dag_roles.py gives different people rights."""

import math

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task

import mldiag
from mldiag import metrics

with DAG("vision"):

    @task.mldiag(profile="100-101", run_config={"model": "resnet-50", "lr": 3e-4})
    def train():
        import jax

        for step in mldiag.steps(range(200)):
            jax.numpy.ones(8).sum().block_until_ready()
            metrics.record({"loss": 2.3 * math.exp(-step / 60), "accuracy": 1 - math.exp(-step / 40)})
        print("trained")

    @task.mldiag
    def fold(number):
        metrics.record("fold", number)

    train()
    fold.expand(number=[0, 1])
    EmptyOperator(task_id="plain")

with DAG("speech"):
    EmptyOperator(task_id="train")
