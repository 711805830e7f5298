"""Publishes to Google's ML Diagnostics, with the requests that its own SDK (1.0) sends."""

from __future__ import annotations

import hashlib
import json
import math
import random
import re
import time
from collections.abc import Sequence
from urllib.parse import quote

from mldiag.model.names import PART_PREFIX, SYSTEM_PREFIX
from mldiag.model.states import UNSUCCESSFUL
from mldiag.publish.destination import MetricPoint, copy_traces, finished_sessions, is_primary_host
from mldiag.publish.google.base import GoogleDestination
from mldiag.publish.google.cloud_logging import log_entry, write_entries
from mldiag.publish.google.rest import GoogleError, Json, timestamp
from mldiag.settings import Settings
from mldiag.store.backends.credentials import protocol_of
from mldiag.store.backends.files import Files
from mldiag.store.formats.records import Info, Status
from mldiag.store.run_files import RunFiles

_FOLDER = "ml-diagnostics"
_LOG = "ml_diagnostics_metric"
_SET_BY_THE_SERVICE = ("createTime", "updateTime", "endTime", "state", "@type")
_UNITS = {"step_time": "s", "latency": "s", "throughput": "1/s", "tflops": "TFLOPS", "mfu": "%"}
_SYSTEM = re.compile(r"system/(host|gpu|tpu)/(?:(\d+)/)?(cpu|utilization|duty_cycle)_percent")
_SYSTEM_NAMES = {"host": "host_cpu_utilization", "gpu": "gpu_utilization", "tpu": "tpu_duty_cycle"}
_CONFLICT_CODES = (6, 10)  # gRPC's ALREADY_EXISTS, and ABORTED for an outdated etag
_TRIES, _OPERATION_SECONDS = 5, 300


class MLDiagnostics(GoogleDestination):
    """Registers a run with its state, config, metrics and profile sessions."""

    title = "ML Diagnostics"
    required_setting = "google_location"
    shows_state = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._sent: dict[tuple[str, str], object] = {}

    def url(self, status: Status) -> str:
        page = f"cluster-director/diagnostics/details/{self.settings.google_location}/{_id(status)}"
        return f"https://console.cloud.google.com/{page}?project={quote(self.project)}"

    def add_points(self, status: Status, points: Sequence[MetricPoint]) -> None:
        place = {"project_id": self.project, "location": self.settings.google_location}
        run_id, entries = _id(status), []
        for point in points:
            name, payload = point.name, {"step_index": point.step, "unit": _UNITS.get(point.name, "1")}
            if system := _SYSTEM.fullmatch(name):
                name, payload = _SYSTEM_NAMES[system[1]], _system_payload(status, system[1], system[2])
            if math.isfinite(point.value) and not name.startswith((SYSTEM_PREFIX, PART_PREFIX)):
                resource = {"type": "generic_node", "labels": {**place, "node_id": run_id, "namespace": name}}
                entries.append(log_entry(point, resource, {"values": [point.value], **payload}))
        write_entries(self.api, self.project, _LOG, entries)

    def update(self, source: RunFiles, status: Status) -> None:
        state = status.state(time.time())
        phase = "ACTIVE" if state == "running" else "FAILED" if state in UNSUCCESSFUL else "COMPLETED"
        in_gcs = protocol_of(source.files.location) == "gs"  # its profiler reads nothing else
        bucket = f"gs://{source.files.location.partition('://')[2]}/{_FOLDER}" if in_gcs else None
        sessions = finished_sessions(status) if bucket else []
        sets_phase = is_primary_host(status) or state == "failed"
        # The config is read again once steps have begun, because a script adds to it as it starts.
        current = (phase, status.name, status.step is None)
        if (sets_phase or sessions) and self._sent.get((status.writer, "")) != current:
            self._register(status, _run_body(status, source.info(status), phase, bucket), sets_phase)
            self._sent[status.writer, ""] = current
        for session, captures in sessions:
            if bucket and self._sent.get((status.writer, session)) != captures:
                self._add_session(source, status, session, bucket)
                self._sent[status.writer, session] = captures

    def _register(self, status: Status, wanted: Json, sets_phase: bool) -> None:
        """Create the run, or add this host to it."""
        path = f"{self._runs}/{_id(status)}"
        if self._create(self._runs, wanted, machine_learning_run_id=_id(status)):
            return
        for tries_left in reversed(range(_TRIES)):  # other hosts change it too
            existing = self._call("GET", path)
            run = {name: value for name, value in existing.items() if name not in _SET_BY_THE_SERVICE}
            if sets_phase:
                run |= {name: wanted[name] for name in ("displayName", "runPhase")}
                run["configs"] = run.get("configs", {}) | {k: v for k, v in wanted["configs"].items() if v}
            targets = run.setdefault("workloadDetails", {}).setdefault("targets", [])
            if status.host not in {
                each.get(key) for each in targets for key in ("displayName", "display_name")
            }:
                targets += wanted["workloadDetails"]["targets"]
            try:
                self._call("PATCH", path, run, update_mask="*")
                return
            except GoogleError as error:
                if error.status not in (409, 412) or not tries_left:
                    raise
                time.sleep(random.uniform(0.1, 1))

    def _add_session(self, source: RunFiles, status: Status, session: str, bucket: str) -> None:
        captures = [each for each in status.captures if each.session == session and each.state == "done"]
        start, end = min(c.started_at or c.updated_at for c in captures), max(c.updated_at for c in captures)
        name = re.sub(r"[^a-z0-9]+", "_", f"{session}-{status.attempt}".lower())[:63]
        copy_traces(source, status, session, [(Files(bucket), f"{_id(status)}/plugins/profile/{name}")])
        timing = {"startTime": timestamp(start), "endTime": timestamp(end), "sessionPhase": "SUCCEEDED"}
        body = {
            "profilerTargets": [status.host],
            "targetSessions": {status.host: timing},
            "storageFolderUri": f"{bucket}/{name}",  # the service puts the run's own folder between
            "dashboardUri": "",
            "duration": f"{max(0.001, end - start):.3f}s",
            "kind": "KIND_PROGRAMMATIC",
            "hostTracerLevel": "HOST_TRACER_LEVEL_INFO",
            "deviceTracerLevel": "DEVICE_TRACER_LEVEL_ENABLED",
            "pythonTracerLevel": "PYTHON_TRACER_LEVEL_DISABLED",
        }
        sessions = f"{self._runs}/{_id(status)}/profilerSessions"
        if not self._create(sessions, body, profiler_session_id=name):
            self._call("PATCH", f"{sessions}/{name}", body, update_mask="target_sessions")

    @property
    def _runs(self) -> str:
        return f"projects/{self.project}/locations/{self.settings.google_location}/machineLearningRuns"

    def _create(self, path: str, body: Json, **query: str) -> bool:
        """Create a resource. Return False if it exists already."""
        try:
            self._call("POST", path, body, **query)
        except GoogleError as error:
            if error.status != 409:
                raise
            return False
        return True

    def _call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        """Send a request, and wait for the long-running operation that it may start."""
        response = self.api.call(method, "hypercomputecluster", f"v1alpha/{path}", body, **query)
        pause, deadline = 0.25, time.monotonic() + _OPERATION_SECONDS
        while "/operations/" in response.get("name", "") and not response.get("done"):
            if time.monotonic() > deadline:
                raise GoogleError(f"The operation {response['name']} did not end in {_OPERATION_SECONDS} s")
            time.sleep(pause := min(2 * pause, 30))
            response = self.api.call("GET", "hypercomputecluster", f"v1alpha/{response['name']}")
        if error := response.get("error"):
            status = 409 if error.get("code") in _CONFLICT_CODES else None
            raise GoogleError(f"hypercomputecluster answered: {error.get('message')}", status)
        return response


def _id(status: Status) -> str:
    return hashlib.sha256(status.run_id.encode(errors="backslashreplace")).hexdigest()


def _system_payload(status: Status, kind: str, device: str | None) -> Json:
    payload: Json = {"unit": "%", "hostname": status.host, "process_index": str(min(status.ranks, default=0))}
    more = {"accelerator_type": kind, "accelerator_labels": [f"{status.host}-{kind}{device}"]}
    return payload | more if device else payload


def _run_body(status: Status, info: Info, phase: str, bucket: str | None) -> Json:
    packages, devices = info.environment.get("packages", {}), info.environment.get("devices") or []
    framework = next((name for name in ("jax", "torch", "tensorflow") if name in packages), None)
    software = {
        "framework": {"jax": "JAX", "torch": "PYTORCH"}.get(framework or "", "UNKNOWN"),
        "framework_version": packages.get(framework, ""),
        "xla_flags": info.environment.get("flags", {}).get("XLA_FLAGS", ""),
        "libtpu_version": packages.get("libtpu", ""),
    }
    kind = next((kind for kind in ("tpu", "gpu") if kind in str(devices).lower()), "unknown")
    hardware = {
        "device_type": str(devices[0].get("name")) if devices else "unknown",
        "accelerator_type": kind,
    }
    config = {str(k): v if isinstance(v, str) else json.dumps(v) for k, v in info.config.items()}
    host = {**dict.fromkeys(("display_name", "instance_id", "hostname"), status.host), "state": "RUNNING"}
    workload = {"id": status.run_id, "display_name": status.name, "create_time": timestamp(status.started_at)}
    labels = {"created_by": "mldiag", "create-tool-mode": "regular", "on_demand_xprof": "disabled"}
    return {
        "name": _id(status),
        "displayName": status.name,
        **({"runSet": status.task.pipeline} if status.task else {}),
        "runPhase": phase,
        "configs": {
            "softwareConfigs": software if packages else {},
            "hardwareConfigs": hardware if packages else {},
            "userConfigs": config,
        },
        **({"artifacts": {"gcsPath": bucket}, "tools": [{"xprof": {}}]} if bucket else {}),
        "labels": {**labels, "metric_only_run": str(not bucket).lower(), "accelerator_type": kind},
        "orchestrator": "CUSTOM",
        "workloadDetails": {"custom": workload, "targets": [host]},
    }
