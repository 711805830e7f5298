"""What an orchestrator knows about a task instance, whether or not it has recorded a run."""

from __future__ import annotations

from dataclasses import dataclass

from mldiag.model.identity import Task


@dataclass(frozen=True)
class OrchestratedTask:
    """One task instance in the orchestrator's own database. Times are Unix seconds, of its latest try."""

    task: Task
    state: str  # the orchestrator's word, such as "queued", "running", "upstream_failed" or "skipped"
    is_finished: bool
    records_a_run: bool  # whether it is one of mldiag's tasks
    label: str | None = None  # the name that the user has given to its map index
    try_number: int = 0
    queued_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
