"""A loop whose iterations differ in step time, with a plain task, a mapped one and a gate in it."""

from airflow.sdk import DAG, task, task_group

from airflow_provider_mldiag.operators.gate import MLDiagGateOperator
from mldiag import metrics


@task.mldiag
def train(ti=None):
    for step in range(30):
        metrics.record("step_time", ti.loop.index, step=step)


@task.mldiag
def fold(number, ti=None):
    metrics.record("fold", 10 * ti.loop.index + number)


@task_group
def rounds():
    trained = train()
    gate = MLDiagGateOperator(task_id="gate", of=trained)
    gate >> fold.expand(number=[0])


with DAG("looped"):
    rounds.loop(max_iterations=2)
