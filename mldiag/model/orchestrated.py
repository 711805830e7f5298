"""What an orchestrator knows about a task instance, whether or not it has recorded a run."""

from __future__ import annotations

from dataclasses import dataclass

from mldiag.model.identity import Task


@dataclass(frozen=True)
class OrchestratedTask:
    """One task instance in the orchestrator's own database. Times are Unix seconds, of its latest try."""

    task: Task
    state: str  # the orchestrator's word, such as "none", "queued", "running" or "upstream_failed"
    is_finished: bool
    records_a_run: bool  # whether it is one of mldiag's tasks
    label: str | None = None  # the name that the user has given to its map index
    try_number: int = 0  # of the try that it is on, or waits for
    queued_at: float | None = None
    started_at: float | None = None  # None if no worker has taken this try
    ended_at: float | None = None
    pipeline_run_created_at: float | None = None

    def is_newer_than(self, ended_at: float | None) -> bool:
        """Returns whether an attempt that ended then is of an earlier pipeline run that had the same id."""
        return ended_at is not None and ended_at < (self.pipeline_run_created_at or 0)
