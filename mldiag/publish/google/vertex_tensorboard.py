"""Publishes scalars and profiles to a Vertex AI TensorBoard, the way Google's own uploader does."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence
from urllib.parse import quote

from mldiag.model.identity import path_key
from mldiag.publish.destination import MetricPoint, copy_traces, finished_sessions, is_primary_host
from mldiag.publish.google.base import GoogleDestination
from mldiag.publish.google.rest import GoogleError, Json, timestamp
from mldiag.settings import Settings
from mldiag.store.backends.files import Files
from mldiag.store.formats.records import Status
from mldiag.store.run_files import RunFiles

_PROFILES = "profile"  # the run under which Cloud Profiler files its own captures


def experiment_url(tensorboard: str, experiment: str) -> str:
    name = f"{tensorboard}/experiments/{experiment}".replace("/", "+")
    region = tensorboard.split("/")[3]
    return f"https://{region}.tensorboard.googleusercontent.com/experiment/{quote(name, '+')}"


class VertexTensorBoard(GoogleDestination):
    """Shows a run as an experiment, and each attempt as a run in it. A Vertex AI job brings its own."""

    title = "Vertex AI TensorBoard"
    required_setting = "vertex_tensorboard"
    points_per_chunk = 1000
    points_per_request = 1000  # the service takes 5,000, but its own client sends 64 kB at most

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._instance = str(settings.vertex_tensorboard)
        self._created: dict[tuple[str, str], str] = {}  # resource names, by parent and display name
        self._sent: dict[tuple[str, str], int] = {}

    def url(self, status: Status) -> str:
        return experiment_url(self._instance, self._experiment_id(status))

    def add_points(self, status: Status, points: Sequence[MetricPoint]) -> None:
        if not is_primary_host(status):
            return
        run, values = self._run(status, _id(status.attempt)), dict[str, list[Json]]()
        for point in points:
            number = point.value if math.isfinite(point.value) else json.dumps(point.value)
            at = {"step": point.step, "wallTime": timestamp(point.time)}
            values.setdefault(point.name, []).append({**at, "scalar": {"value": number}})
        by_id = {self._series(run, name, "SCALAR", "scalars"): each for name, each in values.items()}
        self._write(run, "SCALAR", by_id)

    def update(self, source: RunFiles, status: Status) -> None:
        for session, captures in finished_sessions(status):
            if self._sent.get((status.writer, session)) != captures:
                self._add_profile(source, status, session)
                self._sent[status.writer, session] = captures

    def _add_profile(self, source: RunFiles, status: Status, session: str) -> None:
        name, run = _session_names(source.statuses())[status.attempt, session], self._run(status, _PROFILES)
        series = self._series(run, name, "BLOB_SEQUENCE", "profile")
        blobs = Files(f"gs://{self._call('GET', self._instance)['blobStoragePathPrefix']}")
        instance_id = self._instance.rpartition("/")[2]
        folder = f"tensorboard-{instance_id}/{self._experiment_id(status)}/{_PROFILES}/{series}"
        targets = [(blobs, folder)]
        if logs := self.settings.vertex_log_dir:
            targets.append((Files(logs), f"plugins/profile/{name}"))
        copy_traces(source, status, session, targets)
        # One point holds all hosts' files, so repeat until no other host has added one meanwhile.
        written: list[str] = []
        while written != (files := blobs.names(folder)):
            self._write(run, "BLOB_SEQUENCE", {series: [{"blobs": {"values": [{"id": id} for id in files]}}]})
            written = files

    def _experiment_id(self, status: Status) -> str:
        return self.settings.vertex_experiment or f"mldiag-{_id(status.run_id)}"

    def _run(self, status: Status, run_id: str) -> str:
        experiment = self._ensure(
            self._instance, "Experiment", self._experiment_id(status), status.name[:128]
        )
        return self._ensure(experiment, "Run", run_id, run_id)

    def _ensure(self, parent: str, kind: str, short_id: str, title: str) -> str:
        """Create an experiment or a run unless it exists, and return its resource name."""
        collection, body = f"{kind.lower()}s", {"displayName": title}
        if (parent, short_id) not in self._created:
            try:
                self._call("POST", f"{parent}/{collection}", body, **{f"tensorboard{kind}Id": short_id})
            except GoogleError as error:
                if not _exists_already(error):
                    raise
            self._created[parent, short_id] = f"{parent}/{collection}/{short_id}"
        return self._created[parent, short_id]

    def _series(self, run: str, name: str, kind: str, plugin: str) -> str:
        """Create a time series unless it exists, and return the id that the service has chosen for it."""
        if (run, name) not in self._created:
            try:
                body = {"displayName": name, "valueType": kind, "pluginName": plugin}
                found = self._call("POST", f"{run}/timeSeries", body)
            except GoogleError as error:
                if not _exists_already(error):
                    raise
                listed = self._call("GET", f"{run}/timeSeries", filter=f"display_name = {json.dumps(name)}")
                found = listed["tensorboardTimeSeries"][0]
            self._created[run, name] = found["name"]
        return self._created[run, name].rpartition("/")[2]

    def _write(self, run: str, kind: str, values: dict[str, list[Json]]) -> None:
        data = [{"tensorboardTimeSeriesId": key, "valueType": kind, "values": v} for key, v in values.items()]
        self._call("POST", f"{run}:write", {"timeSeriesData": data})

    def _call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        region = self._instance.split("/")[3]
        return self.api.call(method, f"{region}-aiplatform", f"v1/{path}", body, **query)


def _exists_already(error: GoogleError) -> bool:
    return error.status == 409 or (error.status == 400 and "already exist" in str(error))


def _id(name: str) -> str:
    return path_key(name.replace("_", " ")).replace("_", "-")


def _session_names(statuses: Sequence[Status]) -> dict[tuple[str, str], str]:
    """Name each session by a time, as the dashboard requires: its earliest start, so that hosts agree."""
    starts: dict[tuple[str, str], float] = {}
    for status in statuses:
        for capture in status.captures:
            key, at = (status.attempt, capture.session), capture.started_at
            if at or capture.state == "done":
                starts[key] = min(starts.get(key, math.inf), at or capture.updated_at)
    names, second = {}, 0
    for key in sorted(starts, key=starts.__getitem__):
        second = max(second + 1, int(starts[key]))
        names[key] = time.strftime("%Y_%m_%d_%H_%M_%S", time.gmtime(second))
    return names
