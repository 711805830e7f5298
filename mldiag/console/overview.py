"""What a run's overview page reads beyond its statuses."""

from __future__ import annotations

from typing import Any

from mldiag.store.read import logs
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import read_children
from mldiag.viewers.located import LocatedAttempt

LINES = 200
_LONGEST_LINE = 2000
_HOSTS = 8
_LOOKING_BACK = 128  # chunks; a job that has long been silent shows fewer lines
_CHILDREN_READ = 50  # the others are listed by id


def log_end_of(attempt: LocatedAttempt, cache: ChunkCache) -> list[logs.LogLine]:
    """Of many hosts, those that failed come first."""
    writers = sorted(attempt.writers, key=lambda w: not (w.outcome and w.outcome.state == "failed"))
    chunks = [attempt.run.source.chunks(status, cache) for status in writers[:_HOSTS]]
    lines = list(logs.merged(logs.last_lines(each, LINES, _LOOKING_BACK) for each in chunks))[-LINES:]
    return [
        line if len(line.text) <= _LONGEST_LINE else line._replace(text=f"{line.text[:_LONGEST_LINE]}…")
        for line in lines
    ]


def values_of(chosen: LocatedAttempt, is_alone: bool, cache: ChunkCache) -> dict[str, Any]:
    """The last values, of all attempts unless the address names one, and the child runs."""
    run, attempt = chosen.run, chosen.attempt
    notes = (status.step_note for status in chosen.writers if status.step_note)
    return {
        "last": run.last_values(attempt.id if is_alone else None, cache),
        "last_step": attempt.step if is_alone else run.step,
        "step_note": next(notes, None) if is_alone else run.step_note,
        "children": read_children(run, _CHILDREN_READ),
    }
