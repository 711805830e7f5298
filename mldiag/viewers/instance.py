"""The record of an instance, and its encoding in the state folder."""

from __future__ import annotations

import dataclasses
import json
import time
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlencode

from mldiag.model.identity import Pipeline, Task
from mldiag.model.links import url_segment
from mldiag.store.formats.field_types import build

InstanceState = Literal["starting", "running", "stopped", "failed"]
StopReason = Literal["asked", "idle", "expired", "empty", "crashed", "did_not_start"]
SubjectKind = Literal["run", "runs", "pipeline_run"]
PROGRESS = "progress.json"  # in its folder. Without it, a supervisor starts with an empty mirror.
# These fields have other keys in the file. Changing them would orphan instances that run during an upgrade.
_STORED_AS = {"supervisor": "keeper", "server": "door"}
_STOP_MESSAGES: dict[StopReason | None, str] = {
    "asked": "It was stopped.",
    "idle": "It stopped because nobody used it.",
    "expired": "It stopped because its time was up.",
    "empty": "It stopped because it had nothing to show.",
    "crashed": "It crashed.",
}


@dataclass(frozen=True)
class InstanceSubject:
    """What an instance shows. A kind of viewer has at most one instance for each subject."""

    kind: SubjectKind
    name: str  # in URLs. It contains a dot for several runs, which a single run's URL segment never does.
    title: str
    task: Task | None = None  # for a pipeline run, any one of its tasks


@dataclass(frozen=True)
class ShownRun:
    """One run in an instance, as of its newest attempt when the instance was last opened."""

    name: str
    directory: str
    lineage: str  # the same for a task in all runs of its pipeline
    attempt: str
    started_at: float
    store: str
    summary_dir: str | None
    label: str = ""  # among the instance's other runs
    folder: str = ""  # its name in TensorBoard, which stays while that runs
    # For the only run of an instance, what tells it from those of other instances.
    config: dict[str, str] = field(default_factory=dict)
    pipeline_run: str | None = None
    is_renamed: bool = False


@dataclass(frozen=True)
class DetachedProcess:
    """How to find and call one of an instance's background processes."""

    pid: int
    mark: str  # on its command line, which proves that the pid is still its own
    port: int
    secret: str = field(default="", repr=False)


@dataclass
class Instance:
    """The record of one TensorBoard or XProf instance, running or not."""

    id: str
    backend: str
    subject: InstanceSubject
    home: str  # the store that its runs are looked up in
    owner: str
    folder: str  # its mirrors, and the viewer's own files
    duration: float  # from a start to the automatic stop
    created_at: float
    started_at: float
    used_at: float
    runs: dict[str, ShownRun] = field(default_factory=dict)
    # Access is checked against these. They only grow, and always before the mirrors do.
    pipelines: set[Pipeline | None] = field(default_factory=set)
    stores: set[str] = field(default_factory=set)
    state: InstanceState = "starting"
    reason: StopReason | None = None
    error: str = ""
    output: str = ""
    useful: bool = False  # it has had something to show
    supervisor: DetachedProcess | None = None
    server: DetachedProcess | None = None  # serves it without a console

    @property
    def active(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def stops_at(self) -> float:
        return self.started_at + self.duration

    @property
    def can_resume(self) -> bool:
        """Whether a tab that was left open may restart it, for the time that it had left."""
        return self.reason in ("idle", "crashed") and time.time() < self.stops_at

    @property
    def key(self) -> tuple[str, str, str]:
        return self.home, self.backend, self.subject.name

    @property
    def ending(self) -> str | None:
        return None if self.active else self.error or _STOP_MESSAGES.get(self.reason, "It did not start.")

    @property
    def directories(self) -> list[str]:
        return [shown.directory for shown in self.runs.values()]

    @property
    def address(self) -> str:
        """The URL that serves it, relative to a console's root."""
        return f"viewers/{self.backend}/{self.subject.name}/"

    @property
    def link(self) -> str:
        """The URL that starts and opens it, relative to a console's root."""
        segments = [url_segment(run_id) for run_id in self.runs]
        if self.subject.kind == "run":
            return run_link(self.backend, segments[0])
        if self.subject.kind == "pipeline_run":
            return f"tensorboard?pipeline_run_of={segments[0]}"
        return f"tensorboard?{urlencode({'run': segments}, doseq=True)}"

    def end(self, reason: StopReason, error: str = "", output: str = "") -> None:
        self.state = "failed" if reason in ("crashed", "did_not_start") else "stopped"
        self.reason, self.error, self.output = reason, error, output


def run_link(backend: str, segment: str) -> str:
    return f"runs/{segment}/{'profiles' if backend == 'xprof' else 'tensorboard'}"


def instance_json(instance: Instance) -> dict[str, Any]:
    """Returns the instance as JSON data, for the API and the command line."""
    same = ("id", "owner", "state", "reason", "ending", "started_at", "used_at", "duration")
    return {
        **{key: getattr(instance, key) for key in same},
        "seconds_left": max(0.0, instance.stops_at - time.time()) if instance.active else None,
        "viewer": instance.backend,
        "shows": instance.subject.kind,
        "title": instance.subject.title,
        "runs": [
            {"id": run_id, "name": shown.name, "label": shown.label, "directory": shown.directory}
            for run_id, shown in instance.runs.items()
        ],
    }


def encode(instance: Instance) -> bytes:
    fields = {_STORED_AS.get(name, name): value for name, value in dataclasses.asdict(instance).items()}
    return json.dumps(fields, default=list).encode()


def decode(data: bytes) -> Instance | None:
    """Returns None for a damaged record. Unknown keys, as from a later release, are ignored."""
    try:
        fields = json.loads(data)
        subject = fields["subject"]
        subject["task"] = subject["task"] and build(Task, subject["task"])
        fields["subject"] = build(InstanceSubject, subject)
        fields["runs"] = {run_id: build(ShownRun, shown) for run_id, shown in fields["runs"].items()}
        fields["pipelines"] = {each and Pipeline(*each) for each in fields["pipelines"]}
        fields["stores"] = set(fields["stores"])
        for name, key in _STORED_AS.items():
            fields[name] = fields[key] and build(DetachedProcess, fields[key])
        return build(Instance, fields)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
