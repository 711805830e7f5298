"""Publishes metrics as Cloud Logging entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from urllib.parse import quote

from mldiag.publish.destination import MetricPoint
from mldiag.publish.google.base import GoogleDestination
from mldiag.publish.google.rest import GoogleApi, Json, timestamp
from mldiag.store.formats.records import Status

_LOG = "mldiag_metrics"


def write_entries(api: GoogleApi, project: str, log: str, entries: list[Json]) -> None:
    """Write entries to a log. One that is refused does not hold back the others."""
    if entries:
        entries = [{**each, "insertId": f"{log}-{each['insertId']}"} for each in entries]  # ids span all logs
        body = {"logName": f"projects/{project}/logs/{log}", "entries": entries, "partialSuccess": True}
        api.call("POST", "logging", "v2/entries:write", body)


def log_entry(point: MetricPoint, resource: Json, payload: Json) -> Json:
    """Build a point's entry. Queries merge entries with the same time and id, so repeats do not show."""
    when = {"timestamp": timestamp(point.time), "insertId": point.id}
    return {"resource": resource, "severity": "INFO", "jsonPayload": payload, **when}


def explorer_url(project: str, query: str) -> str:
    return (
        f"https://console.cloud.google.com/logs/query;query={quote(query, safe='')}?project={quote(project)}"
    )


class CloudLogging(GoogleDestination):
    """Writes each point as one entry of the log ``mldiag_metrics``."""

    title = "Logs Explorer"

    def url(self, status: Status) -> str:
        run_id = status.run_id.replace("\\", "\\\\").replace('"', '\\"')
        return explorer_url(self.project, f'log_id("{_LOG}") jsonPayload.run_id="{run_id}"')

    def add_points(self, status: Status, points: Sequence[MetricPoint]) -> None:
        task = status.task
        place = {"project_id": self.project, "location": self.settings.google_location or "global"}
        names = {"namespace": task.pipeline if task else "mldiag", "job": task.task if task else status.name}
        # The run is not a label, because each resource becomes its own time series in a log-based metric.
        resource = {"type": "generic_task", "labels": {**place, **names, "task_id": status.host}}
        about = {"run_id": status.run_id, "run_name": status.name, "attempt": status.attempt}
        entries = [
            log_entry(each, resource, {"metric": each.name, "step": each.step, **_value(each.value), **about})
            for each in points
        ]
        write_entries(self.api, self.project, _LOG, entries)


def _value(value: float) -> Json:
    return {"value": value} if math.isfinite(value) else {"non_finite": str(value)}
