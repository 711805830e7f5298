"""What is on record about an instance."""

from __future__ import annotations

import dataclasses
import json
import time
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

from mldiag.model.identity import Pipeline, Task
from mldiag.model.links import url_segment

State = Literal["starting", "running", "stopped", "failed"]
Reason = Literal["asked", "idle", "expired", "empty", "crashed", "did_not_start"]
Kind = Literal["run", "runs", "pipeline_run"]
Record = TypeVar("Record")

_ENDINGS: dict[Reason | None, str] = {
    "asked": "It was stopped.",
    "idle": "It stopped because nobody used it.",
    "expired": "It stopped because its time was up.",
    "empty": "It stopped because it had nothing to show.",
    "crashed": "It crashed.",
}


@dataclass(frozen=True)
class Subject:
    """What an instance shows. A back end has at most one instance for a subject."""

    kind: Kind
    name: str  # in addresses. One of several runs holds a dot, which a run's segment never does.
    title: str
    task: Task | None = None  # any one of a pipeline run's


@dataclass(frozen=True)
class Shown:
    """One run in an instance, as of its newest attempt at the last click."""

    name: str
    directory: str
    lineage: str  # the same for a task in all runs of its pipeline
    attempt: str
    started_at: float
    store: str
    summary_dir: str | None


@dataclass(frozen=True)
class Process:
    pid: int
    mark: str  # on its command line, which proves that the pid is still its own
    port: int
    secret: str = field(default="", repr=False)


@dataclass
class Instance:
    id: str
    backend: str
    subject: Subject
    home: str  # the store that its runs are looked up in
    owner: str
    folder: str  # its mirrors, and the viewer's own files
    duration: float  # from a start to the automatic stop
    created_at: float
    started_at: float
    used_at: float
    runs: dict[str, Shown] = field(default_factory=dict)
    # These guard it. They only grow, and do so before the mirrors do.
    pipelines: set[Pipeline | None] = field(default_factory=set)
    stores: set[str] = field(default_factory=set)
    state: State = "starting"
    reason: Reason | None = None
    error: str = ""
    output: str = ""
    useful: bool = False  # it has had something to show
    keeper: Process | None = None
    door: Process | None = None  # serves it without a console

    @property
    def active(self) -> bool:
        return self.state in ("starting", "running")

    @property
    def stops_at(self) -> float:
        return self.started_at + self.duration

    @property
    def resumes(self) -> bool:
        """Whether a tab that was left open may start it again, for the time that it had left."""
        return self.reason in ("idle", "crashed") and time.time() < self.stops_at

    @property
    def key(self) -> tuple[str, str, str]:
        return self.home, self.backend, self.subject.name

    @property
    def ending(self) -> str | None:
        return None if self.active else self.error or _ENDINGS.get(self.reason, "It did not start.")

    @property
    def directories(self) -> list[str]:
        return [shown.directory for shown in self.runs.values()]

    @property
    def address(self) -> str:
        """Where it is served, relative to a console's root."""
        return f"viewers/{self.backend}/{self.subject.name}/"

    @property
    def link(self) -> str:
        """What starts and opens it, relative to a console's root."""
        segments = [url_segment(run_id) for run_id in self.runs]
        if self.subject.kind == "run":
            return run_link(self.backend, segments[0])
        if self.subject.kind == "pipeline_run":
            return f"tensorboard?pipeline_run_of={segments[0]}"
        return f"tensorboard?{urlencode({'run': segments}, doseq=True)}"

    def end(self, reason: Reason, error: str = "", output: str = "") -> None:
        self.state = "failed" if reason in ("crashed", "did_not_start") else "stopped"
        self.reason, self.error, self.output = reason, error, output


def run_link(backend: str, segment: str) -> str:
    return f"runs/{segment}/{'profiles' if backend == 'xprof' else 'tensorboard'}"


def overview(instance: Instance) -> dict[str, Any]:
    """As JSON data, for the API and the command line."""
    same = ("id", "owner", "state", "reason", "ending", "started_at", "used_at", "duration")
    return {
        **{key: getattr(instance, key) for key in same},
        "seconds_left": max(0.0, instance.stops_at - time.time()) if instance.active else None,
        "viewer": instance.backend,
        "shows": instance.subject.kind,
        "title": instance.subject.title,
        "runs": [
            {"id": run_id, "name": shown.name, "directory": shown.directory}
            for run_id, shown in instance.runs.items()
        ],
    }


def encode(instance: Instance) -> bytes:
    return json.dumps(dataclasses.asdict(instance), default=list).encode()


def decode(data: bytes) -> Instance | None:
    """None if it is damaged. Keys of a later release are left out."""
    try:
        fields = json.loads(data)
        subject = fields["subject"]
        fields["subject"] = build(
            Subject, {**subject, "task": subject["task"] and build(Task, subject["task"])}
        )
        fields["runs"] = {run_id: build(Shown, shown) for run_id, shown in fields["runs"].items()}
        fields["pipelines"] = {each and Pipeline(*each) for each in fields["pipelines"]}
        fields["stores"] = set(fields["stores"])
        fields |= {key: fields[key] and build(Process, fields[key]) for key in ("keeper", "door")}
        return build(Instance, fields)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def build(kind: type[Record], fields: dict[str, Any]) -> Record:
    known = {each.name for each in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in fields.items() if name in known})
