"""Scalars and profiles in a Vertex AI TensorBoard, registered as Google's own uploader does it."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence
from urllib.parse import quote

from mldiag.model.identity import path_key
from mldiag.publish.destination import Destination, Point, copy_traces, leads
from mldiag.publish.google.rest import Data, Google, GoogleError, timestamp
from mldiag.settings import Settings
from mldiag.store.backends.files import Files
from mldiag.store.formats.records import Status
from mldiag.store.run_files import RunFiles

_PROFILES = "profile"  # the run under which Cloud Profiler files its own captures


def experiment_url(tensorboard: str, experiment: str) -> str:
    name = f"{tensorboard}/experiments/{experiment}".replace("/", "+")
    return (
        f"https://{tensorboard.split('/')[3]}.tensorboard.googleusercontent.com/experiment/{quote(name, '+')}"
    )


class VertexTensorBoard(Destination):
    """A run is an experiment, and an attempt one of its runs. A Vertex AI job has an experiment already."""

    title = "Vertex AI TensorBoard"
    points_of_a_chunk = 1000
    points_of_a_request = 1000  # the service takes 5,000, but its own client sends 64 kB at most

    def __init__(self, settings: Settings, google: Google) -> None:
        super().__init__(settings, google)
        self._instance = str(settings.vertex_tensorboard)
        self._made: dict[tuple[str, str], str] = {}  # resource names, by parent and display name
        self._sent: dict[tuple[str, str], int] = {}

    def url(self, status: Status) -> str:
        return experiment_url(self._instance, self._experiment_id(status))

    def add_points(self, status: Status, points: Sequence[Point]) -> None:
        if not leads(status):
            return
        run, values = self._run(status, _id(status.attempt)), dict[str, list[Data]]()
        for point in points:
            number = point.value if math.isfinite(point.value) else json.dumps(point.value)
            at = {"step": point.step, "wallTime": timestamp(point.time)}
            values.setdefault(point.name, []).append({**at, "scalar": {"value": number}})
        self._write(
            run, "SCALAR", {self._series(run, name, "SCALAR", "scalars"): v for name, v in values.items()}
        )

    def update(self, source: RunFiles, status: Status) -> None:
        for session in sorted({each.session for each in status.captures if each.state == "done"}):
            done = sum(each.session == session and each.state == "done" for each in status.captures)
            if self._sent.get((status.writer, session)) != done:
                self._add_profile(source, status, session)
                self._sent[status.writer, session] = done

    def _add_profile(self, source: RunFiles, status: Status, session: str) -> None:
        name, run = _session_names(source.statuses())[status.attempt, session], self._run(status, _PROFILES)
        series = self._series(run, name, "BLOB_SEQUENCE", "profile")
        blobs = Files(f"gs://{self._call('GET', self._instance)['blobStoragePathPrefix']}")
        folder = (
            f"tensorboard-{self._instance.split('/')[-1]}/{self._experiment_id(status)}/{_PROFILES}/{series}"
        )
        targets = [(blobs, folder)]
        if logs := self.settings.vertex_log_dir:
            targets.append((Files(logs), f"plugins/profile/{name}"))
        copy_traces(source, status, session, targets)
        # One point holds all hosts' files, so whoever writes last must have seen them all.
        written: list[str] = []
        while written != (files := blobs.names(folder)):
            self._write(run, "BLOB_SEQUENCE", {series: [{"blobs": {"values": [{"id": id} for id in files]}}]})
            written = files

    def _experiment_id(self, status: Status) -> str:
        return self.settings.vertex_experiment or f"mldiag-{_id(status.run_id)}"

    def _run(self, status: Status, run_id: str) -> str:
        named = {"displayName": status.name[:128]}
        experiment = self._ensure(
            self._instance, "experiments", "Experiment", self._experiment_id(status), named
        )
        return self._ensure(experiment, "runs", "Run", run_id, {"displayName": run_id})

    def _ensure(self, parent: str, collection: str, kind: str, own_id: str, body: Data) -> str:
        if (parent, own_id) not in self._made:
            try:
                self._call("POST", f"{parent}/{collection}", body, **{f"tensorboard{kind}Id": own_id})
            except GoogleError as error:
                if not _exists_already(error):
                    raise
            self._made[parent, own_id] = f"{parent}/{collection}/{own_id}"
        return self._made[parent, own_id]

    def _series(self, run: str, name: str, kind: str, plugin: str) -> str:
        """Its id, which the service chooses."""
        if (run, name) not in self._made:
            try:
                body = {"displayName": name, "valueType": kind, "pluginName": plugin}
                found = self._call("POST", f"{run}/timeSeries", body)
            except GoogleError as error:
                if not _exists_already(error):
                    raise
                listed = self._call("GET", f"{run}/timeSeries", filter=f"display_name = {json.dumps(name)}")
                found = listed["tensorboardTimeSeries"][0]
            self._made[run, name] = found["name"]
        return self._made[run, name].rpartition("/")[2]

    def _write(self, run: str, kind: str, values: dict[str, list[Data]]) -> None:
        data = [{"tensorboardTimeSeriesId": own, "valueType": kind, "values": v} for own, v in values.items()]
        self._call("POST", f"{run}:write", {"timeSeriesData": data})

    def _call(self, method: str, path: str, body: Data | None = None, **query: str) -> Data:
        return self.google.call(
            method, f"{self._instance.split('/')[3]}-aiplatform", f"v1/{path}", body, **query
        )


def _exists_already(error: GoogleError) -> bool:
    return error.status == 409 or (error.status == 400 and "already exist" in str(error))


def _id(name: str) -> str:
    return path_key(name.replace("_", " ")).replace("_", "-")


def _session_names(statuses: Sequence[Status]) -> dict[tuple[str, str], str]:
    """The dashboard takes only times for names. It is the first host's start, so that all hosts agree."""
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
