"""Registers the links."""

from __future__ import annotations

from airflow.plugins_manager import AirflowPlugin

from airflow_provider_mldiag.links.console import DiagnosticsLink, ProfilesLink, TensorBoardLink


class MLDiagPlugin(AirflowPlugin):
    name = "mldiag"
    # The API server evaluates a plugin's links live, for each try; an operator's own are stored when it
    # ends. They are global because a link that lists operators does not reach their subclasses.
    global_operator_extra_links = [DiagnosticsLink(), TensorBoardLink(), ProfilesLink()]  # noqa: RUF012
