"""Makes the ids of runs and attempts, and turns names into safe path segments."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from dataclasses import dataclass, replace
from typing import NamedTuple, Sequence

# No double dash: that marks an escaped name, so the two kinds cannot collide.
_PLAIN_NAME = re.compile(r"[a-z0-9]+(?:[-_][a-z0-9]+)*")
_ITERATION = re.compile(r"iteration ([0-9]{1,10})")


class Pipeline(NamedTuple):
    """Identifies a DAG or a KFP pipeline across all of its runs."""

    orchestrator: str
    deployment: str
    name: str


@dataclass(frozen=True)
class Task:
    """One task instance of an orchestrator. All of its retries are one run."""

    orchestrator: str
    deployment: str
    pipeline: str
    pipeline_run: str
    task: str
    index: int | None = None
    instance: str | None = None  # tells a task's instances apart where the index is unknown or not enough

    @property
    def run_id(self) -> str:
        # Links and stored runs depend on this recipe: never change it.
        parts = [self.orchestrator, self.deployment, self.pipeline, self.pipeline_run, self.task, self.index]
        return _digest(json.dumps([*parts, self.instance] if self.instance else parts), 16)

    @property
    def of_pipeline(self) -> Pipeline:
        return Pipeline(self.orchestrator, self.deployment, self.pipeline)

    @property
    def iteration(self) -> int | None:
        """The iteration of the Airflow loop that the task is in, counted from 1."""
        numbered = _ITERATION.fullmatch(self.instance or "")
        return int(numbered[1]) if numbered else None

    def in_iteration(self, iteration: int | None) -> Task:
        """Return the same task in that iteration of an Airflow loop. None leaves it as it is."""
        return self if iteration is None else replace(self, instance=f"iteration {iteration}")

    @property
    def run_name(self) -> str:
        return self.labelled_name(None)

    def labelled_name(self, label: str | None) -> str:
        """Return the name of the task's run, with the label that its map index has in place of the number."""
        suffix = "" if self.index is None else f"[{label or self.index}]"
        suffix += f" #{self.iteration}" if self.iteration else ""
        return f"{self.pipeline}.{self.task}{suffix}"


def new_run_id() -> str:
    # Not the random module: drawing from it would change a seeded job's results.
    return os.urandom(8).hex()


def child_run_id(parent: str, attempt: str, place: Sequence[int], writer: str | None) -> str:
    """Derive a child run's id from its ``place`` among its siblings. Hosts that share it omit ``writer``."""
    return _digest(json.dumps([parent, attempt, list(place), writer]), 16)


def new_dated_id() -> str:
    """A unique id that sorts by the time it was made."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


def path_key(name: str) -> str:
    """Turn any text into one safe path segment, distinct even on a file system that ignores case."""
    if len(name) <= 64 and _PLAIN_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^a-z0-9]+", "-", name[:40].lower()).strip("-")
    return f"{readable or 'x'}--{_digest(name, 12)}"


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:length]
