"""Trains on Vertex AI. Put dags/training beside it; docs/reference/vertex.md names the variables."""

from airflow.sdk import DAG

from airflow_provider_mldiag.operators.vertex import MLDiagVertexJobOperator

with DAG("mldiag_vertex_example"):
    MLDiagVertexJobOperator(
        task_id="train",
        project_id="{{ var.value.vertex_project }}",
        region="{{ var.value.vertex_region }}",
        staging_bucket="{{ var.value.vertex_bucket }}",
        store="{{ var.value.vertex_bucket }}/mldiag",
        image="{{ var.value.vertex_image }}",
        source="training",
        module="train_torch",
        service_account="{{ var.value.vertex_service_account }}",
        tensorboard="{{ var.value.vertex_tensorboard }}",
        profile="100-110",
        deferrable=True,
    )
