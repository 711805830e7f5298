"""Reads a pod, its events and its log's end. Each may be forbidden or gone, and then the others must do."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any

from kubernetes.client.exceptions import ApiException

from mldiag.remote.kubernetes.pod_status import Data, PodSnapshot

_SECONDS = 10
_LOG = {"tail_lines": 2000, "limit_bytes": 4_000_000, "timestamps": True}


def look(client: Any, namespace: str, name: str, container: str, *, with_log: bool) -> PodSnapshot:
    pod: Data = {}
    events: list[Data] = []
    log, gone = b"", False
    try:
        pod = json.loads(_raw(client.read_namespaced_pod, name, namespace))
    except ApiException as error:
        if error.status != 404:
            raise
        gone = True
    with contextlib.suppress(Exception):
        about = f"involvedObject.kind=Pod,involvedObject.name={name}"
        events = json.loads(_raw(client.list_namespaced_event, namespace, field_selector=about))["items"]
    if events:  # an earlier pod may have had this name
        newest = max(events, key=lambda event: event["metadata"]["creationTimestamp"])["involvedObject"]
        uid = pod.get("metadata", newest).get("uid")
        events = [event for event in events if event["involvedObject"].get("uid") == uid]
    with contextlib.suppress(Exception):
        if gone:
            pod = _last_state(client, namespace, name, events)
        elif with_log:
            log = _raw(client.read_namespaced_pod_log, name, namespace, container=container, **_LOG)
    return PodSnapshot(container, pod, events, log.decode(errors="backslashreplace"), gone and bool(events))


def _last_state(client: Any, namespace: str, name: str, events: Sequence[Data]) -> Data:
    """A drain or a preemption deletes the pod, and says why only in its status.

    The API server replays the last minutes of changes, from a version of the pod that an event names.
    """
    since = max(int(event["involvedObject"].get("resourceVersion") or 0) for event in events)
    chosen = {"field_selector": f"metadata.name={name}", "resource_version": str(since - 1)}
    replay = _raw(client.list_namespaced_pod, namespace, watch=True, timeout_seconds=1, **chosen)
    changes = [json.loads(line) for line in replay.splitlines()]
    return next((change["object"] for change in changes if change["type"] == "DELETED"), {})


def _raw(request: Callable[..., Any], *arguments: str, **options: object) -> bytes:
    """The client's own classes differ between its versions, and the API's JSON does not."""
    answer = request(*arguments, _preload_content=False, _request_timeout=_SECONDS, **options)
    return bytes(answer.data)
