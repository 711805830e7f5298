"""A mapped task whose step time comes from the DAG run's conf, followed by gates."""

from datetime import timedelta

from airflow.sdk import DAG, task

from airflow_provider_mldiag import instrument
from airflow_provider_mldiag.operators.gate import MLDiagGateOperator
from mldiag import metrics


@task
def train(index, dag_run=None):
    for step in range(30):
        metrics.record("step_time", dag_run.conf["seconds"][index], step=step)


with DAG("gated", schedule=None, default_args={"retries": 1, "retry_delay": timedelta(0)}) as dag:
    MLDiagGateOperator(task_id="fails", of=train.expand(index=[0, 1]), slower="{{ 5 + 5 }}%")
    MLDiagGateOperator(task_id="warns", of="train", on_regression="warn")
    MLDiagGateOperator(task_id="mistyped", of="trian").set_upstream(dag.get_task("train"))

instrument(dag)
