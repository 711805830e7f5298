"""Extracts what the pages of pipelines need from a run's statuses."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mldiag.index.entries import IndexEntry, pipeline_run_of
from mldiag.index.fleet.tables import STILL_RUNNING, day_of
from mldiag.index.schema import number_of
from mldiag.model import names
from mldiag.model.identity import Pipeline
from mldiag.store.attempts import Attempt
from mldiag.store.run import Run

_LARGEST_POSITION = 2**62


class Amount(NamedTuple):
    """What a run adds to one day's totals. Times are in milliseconds."""

    day: int
    kind: str  # "use", "cause", "finding", or "runs" with the names "all", "unread" and "unreadable"
    name: str
    times: int = 0
    machine: int = 0
    accelerator: int = 0


@dataclass(frozen=True)
class FleetEntry:
    """One run's data for the pages of pipelines."""

    columns: dict[str, Any]
    can_be_compared: bool


def scope_of(pipeline: Pipeline) -> int:
    return number_of(json.dumps([pipeline]))


def task_number(task: str) -> int:
    return number_of("task", task)


def fleet_entry_of(attempts: Sequence[tuple[Run, Attempt]], entry: IndexEntry) -> FleetEntry | None:
    """Returns None for a deleted run, and for a child run, whose time is part of its parent's."""
    run, last = attempts[-1]
    if run.parent or run.deleted_at is not None:
        return None
    task, start, has_ended = run.task, attempts[0][1].started_at, last.ended_at is not None
    scope, step_time = entry.columns["scope"], run.last_metrics.get(names.STEP_TIME, 0.0)
    # What changes with every heartbeat is left out, or each would rewrite its pipeline run's summary.
    facts: dict[str, Any] = {
        "id": run.id,
        "state": last.state,
        "failure": entry.columns["failure"],
        "attempt_count": len(attempts),
        "started_at": start,
        "duration": entry.columns["duration"] if has_ended else None,
        "step_time": step_time if has_ended and 0 < step_time < math.inf else None,
    }
    columns = dict.fromkeys(["pipeline_run", "task", "position", "series"], None) | {"scope": scope}
    # A run with attempts of several pipelines is in the history of none.
    if task and scope == scope_of(task.of_pipeline):
        position = task.iteration if task.index is None else task.index
        facts |= {"pipeline_run": task.pipeline_run, "task": task.task}
        facts |= {"index": task.index, "iteration": task.iteration}
        columns |= {
            "pipeline_run": pipeline_run_of(task),
            "task": task_number(task.task),
            "position": min(max(position or 0, 0), _LARGEST_POSITION),
            "series": number_of(scope, task.task, task.index),
        }
    text = json.dumps(facts)
    stored = [w.chunk_count for each, attempt in attempts for w in each.writers(attempt.id) if has_ended]
    own = {"start": start, "json": text, "version": number_of(scope, text, stored)}
    ends = [
        STILL_RUNNING if attempt.ended_at is None else day_of(attempt.ended_at) for _, attempt in attempts
    ]
    can_be_compared = columns["series"] is not None and last.state not in ("running", "skipped")
    return FleetEntry(columns | own | {"last_day": max(ends)}, can_be_compared)
