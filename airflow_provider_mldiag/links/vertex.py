"""The buttons that lead from a task to its Vertex AI job. Each is named like one of the job's links."""

from __future__ import annotations

from airflow_provider_mldiag.links.pushed import PushedLink


class VertexJobLink(PushedLink):
    """Opens the job's page."""

    name = "Vertex AI job"


class CloudLoggingLink(PushedLink):
    """Opens the job's log."""

    name = "Cloud Logging"


class VertexTensorBoardLink(PushedLink):
    """Opens the job's TensorBoard experiment."""

    name = "Vertex AI TensorBoard"


class CloudProfilerLink(PushedLink):
    """Opens that experiment's Profile tab."""

    name = "Cloud Profiler"


VERTEX_LINKS = (VertexJobLink(), CloudLoggingLink(), VertexTensorBoardLink(), CloudProfilerLink())
