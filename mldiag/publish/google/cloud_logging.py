"""Metrics as Cloud Logging entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from urllib.parse import quote

from mldiag.publish.destination import Destination, Point
from mldiag.publish.google.rest import Data, Google, timestamp
from mldiag.store.formats.records import Status

LOG = "mldiag_metrics"


def write_entries(google: Google, project: str, log: str, entries: list[Data]) -> None:
    """One refused entry does not hold back the others."""
    if entries:
        entries = [{**each, "insertId": f"{log}-{each['insertId']}"} for each in entries]  # ids span all logs
        body = {"logName": f"projects/{project}/logs/{log}", "entries": entries, "partialSuccess": True}
        google.call("POST", "logging", "v2/entries:write", body)


def entry(point: Point, resource: Data, payload: Data) -> Data:
    """Queries fold entries with one time and id, so a repeated request doubles nothing."""
    when = {"timestamp": timestamp(point.time), "insertId": point.id}
    return {"resource": resource, "severity": "INFO", "jsonPayload": payload, **when}


def explorer_url(project: str, query: str) -> str:
    return (
        f"https://console.cloud.google.com/logs/query;query={quote(query, safe='')}?project={quote(project)}"
    )


class MetricLogs(Destination):
    title = "Logs Explorer"

    def url(self, status: Status) -> str:
        run_id = status.run_id.replace("\\", "\\\\").replace('"', '\\"')
        return explorer_url(self.project, f'log_id("{LOG}") jsonPayload.run_id="{run_id}"')

    def add_points(self, status: Status, points: Sequence[Point]) -> None:
        task = status.task
        place = {"project_id": self.project, "location": self.settings.google_location or "global"}
        names = {"namespace": task.pipeline if task else "mldiag", "job": task.task if task else status.name}
        # Not the run: each resource is a time series of its own in a log-based metric.
        resource = {"type": "generic_task", "labels": {**place, **names, "task_id": status.host}}
        about = {"run_id": status.run_id, "run_name": status.name, "attempt": status.attempt}
        entries = [
            entry(each, resource, {"metric": each.name, "step": each.step, **_value(each.value), **about})
            for each in points
        ]
        write_entries(self.google, self.project, LOG, entries)


def _value(value: float) -> Data:
    return {"value": value} if math.isfinite(value) else {"non_finite": str(value)}
