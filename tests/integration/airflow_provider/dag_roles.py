"""An auth manager with roles for each DAG. Airflow loads it from its config folder."""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

_SHARED = ("vision", "tuning", "nightly", "no_runs", "adopted", "pooled", "mldiag_pipeline_example")
RIGHTS = {
    "eve": dict.fromkeys(_SHARED, "edit"),
    "rita": dict.fromkeys(_SHARED, "read"),
    "noah": {"vision": "no logs"},
    "sam": {"speech": "edit"},
}


class DagRoles(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        if user.username not in RIGHTS:
            return super().is_authorized_dag(
                method=method, user=user, access_entity=access_entity, details=details
            )
        if details is None or details.id is None:  # a list, which Airflow then filters
            return method == "GET"
        right = RIGHTS[user.username].get(details.id)
        if right is None or (right == "no logs" and access_entity == DagAccessEntity.TASK_LOGS):
            return False
        return method == "GET" or right == "edit"
