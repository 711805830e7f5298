"""What ``airflow providers`` shows, and how Airflow finds the decorator."""

from __future__ import annotations

from typing import Any

from mldiag import __version__

_PACKAGE = "airflow_provider_mldiag"


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "mldiag-pipelines",  # Airflow requires the distribution's name here
        "name": "mldiag",
        "description": "Runs, metrics, profiles and TensorBoard links for training tasks",
        "versions": [__version__],
        "operators": [
            {
                "integration-name": "mldiag",
                "python-modules": [f"{_PACKAGE}.operators.bash", f"{_PACKAGE}.operators.python"],
            }
        ],
        "task-decorators": [{"name": "mldiag", "class-name": f"{_PACKAGE}.decorators.python.mldiag_task"}],
    }
