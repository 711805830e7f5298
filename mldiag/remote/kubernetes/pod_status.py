"""What became of a pod, from its status and events as Kubernetes' API gives them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from mldiag.model.states import Outcome, outcome_of_process
from mldiag.store.formats.records import Event

Data = Mapping[str, Any]

_STARTING = ("ContainerCreating", "PodInitializing")
_ORDINARY_ENDS = ("Completed", "Error", "ContainerStatusUnknown")
_ENDING_EVENTS = (
    "Evicted",
    "Preempted",
    "Preempting",
    "TaintManagerEviction",
    "ScaleDown",
    "DeadlineExceeded",
)
_SCHEDULING_EVENTS = ("FailedScheduling", "NotTriggerScaleUp", "FailedScaleUp")
_NO_SHELL = re.compile(r"[\"`]sh[\"`].*not found")
_MOST_EVENTS = 100


@dataclass(frozen=True)
class PodSnapshot:
    """``pod`` is empty if it was never made, or is gone without a trace."""

    container: str
    pod: Data = field(default_factory=dict)
    events: Sequence[Data] = ()
    log: str = ""  # its last lines, each after its time
    gone: bool = False

    @property
    def state(self) -> Data:
        statuses = self._status.get("containerStatuses", ())
        return next((each.get("state", {}) for each in statuses if each["name"] == self.container), {})

    @property
    def is_running(self) -> bool:
        return "running" in self.state and not self.is_deleted and self._status.get("phase") != "Failed"

    @property
    def is_deleted(self) -> bool:
        return self.gone or "deletionTimestamp" in self.pod.get("metadata", {})

    @property
    def lacks_a_shell(self) -> bool:
        """Then the command never started."""
        end = self.state.get("terminated") or self.state.get("waiting") or {}
        refused = end.get("reason") in ("StartError", "ContainerCannotRun", "CreateContainerError")
        return refused and bool(_NO_SHELL.search(end.get("message", "")))

    def outcome(self, skip_codes: Sequence[int]) -> Outcome | None:
        """None unless the container has ended."""
        code = self.state.get("terminated", {}).get("exitCode")
        if code is None:
            return None
        return outcome_of_process(
            128 - code if 128 < code < 160 and code not in skip_codes else code, (), skip_codes
        )

    def troubles(self) -> list[str]:
        """What still stood at the end. A pod that waited for a node and then got one has none."""
        status, lines = self._status, []
        if status.get("reason") or status.get("message"):
            lines.append(_line("The pod", status))
        for condition in status.get("conditions", ()):
            if (condition["type"], condition["status"]) in (
                ("DisruptionTarget", "True"),
                ("PodScheduled", "False"),
            ):
                lines.append(_line(condition["type"], condition))
        lines += self._container_troubles()
        scheduled, started = "nodeName" in self.pod.get("spec", {}), bool({*self.state} - {"waiting"})
        for event in self.events:
            reason = event.get("reason")
            held_up = event.get("type") == "Warning" and self.pod and not started
            standing = not scheduled and self.pod if reason in _SCHEDULING_EVENTS else held_up
            if standing or (reason in _ENDING_EVENTS and "Cancelling" not in event.get("message", "")):
                lines.append(_line("Event", event))
        return list(dict.fromkeys(lines))

    def history(self) -> list[Event]:
        found = [
            Event("pod", at, f"{event.get('reason')}: {event.get('message', '')}".strip())
            for event in self.events
            if (at := seconds(event.get("lastTimestamp") or event["metadata"].get("creationTimestamp")))
        ]
        return sorted(found, key=lambda event: event.time)[-_MOST_EVENTS:]

    def lines(self) -> Iterator[tuple[float, str]]:
        for line in self.log.split("\n"):
            stamp, _, text = line.partition(" ")
            if at := seconds(stamp):
                yield at, f"{text}\n"

    @property
    def _status(self) -> Data:
        return dict(self.pod.get("status", {}))

    def _container_troubles(self) -> Iterator[str]:
        before = self._status.get("initContainerStatuses", ())
        for each in (*before, *self._status.get("containerStatuses", ())):
            end, waiting = (each.get("state", {}).get(key) for key in ("terminated", "waiting"))
            if waiting and waiting.get("reason") not in _STARTING:
                yield _line(f"Container {each['name']} is waiting", waiting)
            elif end and end.get("exitCode"):
                # A sidecar's end says nothing of a job that has run, and an init container's all.
                in_the_way = each in before and not {*self.state} - {"waiting"}
                if in_the_way or (each["name"] == self.container and end.get("reason") not in _ORDINARY_ENDS):
                    yield _line(f"Container {each['name']} ended with code {end['exitCode']}", end)


def seconds(stamp: str | None) -> float | None:
    found = re.fullmatch(r"(.{19})(\.\d+)?(Z|[-+]\d\d:\d\d)", stamp or "")
    try:
        whole = found and datetime.fromisoformat(found[1] + found[3].replace("Z", "+00:00"))
    except ValueError:
        return None
    return whole.timestamp() + float(found[2] or 0) if found and whole else None


def _line(subject: str, data: Data) -> str:
    reason = f", reason: {data['reason']}" if data.get("reason") else ""
    return " ".join(f"{subject}{reason}. {data.get('message', '')}".split())
