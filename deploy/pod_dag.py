"""Trains in a pod whose image does not have mldiag. See docs/reference/kubernetes.md."""

from airflow.sdk import DAG

from airflow_provider_mldiag.operators.kubernetes import MLDiagKubernetesPodOperator

TRAINING = """
import mldiag
from mldiag import metrics

weight = 0.0
for step in mldiag.steps(range(300)):
    weight += 0.05 * (3 - weight)
    metrics.record("loss", (3 - weight) ** 2)
"""

with DAG("mldiag_pod_example"):
    MLDiagKubernetesPodOperator(
        task_id="train",
        image="python:3.11",
        cmds=["python", "-c", TRAINING],
        run_config={"lr": 0.05},
        store_secret="mldiag-store",
        deferrable=True,
    )
