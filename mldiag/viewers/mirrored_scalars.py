"""One writer's scalars in a mirror: a growing event file in each folder, where new ones would pile up."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from mldiag.store.layout import event_file
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.read.follow import in_batches
from mldiag.store.records import Status
from mldiag.store.tfevents import EventFiles
from mldiag.viewers.located import LocatedAttempt

_CHUNKS_PER_WRITE = 100
_GROWTH_BETWEEN_REVISIONS = 1.1  # so that writing a live run anew takes time in proportion to its length


def copy_scalars(
    attempt: LocatedAttempt,
    writer: Status,
    progress: dict[str, Any],
    add: Callable[[str, bytes], None],
    remove: Callable[[str], None],
) -> None:
    """``progress`` is JSON data, empty at first. ``add`` appends to a file, given by its relative path."""
    status = dataclasses.replace(writer, attempt=attempt.alias)
    chunks, events = attempt.run.source.chunks(status), EventFiles(progress.get("events"))
    number = progress.get("file", 0)
    # Stores of format 1 have no corrections, so only the whole series tells where a retry's first points lie.
    is_old_retry = attempt.number > 1 and writer.last_steps is None
    is_stale = progress.get("blocks", writer.blocks) != writer.blocks or progress.get(
        "is_stale", is_old_retry
    )
    progress.update(blocks=list(writer.blocks), is_stale=is_stale)
    for batch in in_batches(
        chunks.each(range(progress.get("next", chunks.first), chunks.count)), _CHUNKS_PER_WRITE
    ):
        for name, data in events.following(status, [chunk for _, chunk in batch]).items():
            add(_name(status, name, number), data)
        progress.update(events=events.state, next=batch[-1][0] + 1)
    is_due = attempt.attempt.state != "running" or chunks.count >= _GROWTH_BETWEEN_REVISIONS * number
    if (is_stale or events.is_outdated) and is_due:
        _write_anew(chunks, events, attempt.number, number, add, remove)
        progress.update(events=events.state, file=max(number + 1, chunks.count), is_stale=False)


def _write_anew(
    chunks: WriterChunks,
    events: EventFiles,
    attempt_number: int,
    old: int,
    add: Callable[[str, bytes], None],
    remove: Callable[[str], None],
) -> None:
    """Under another name, since a running TensorBoard reads on in a file from where it was."""
    status, new = chunks.status, max(old + 1, chunks.count)
    for folder in EventFiles.folders(status):
        remove(_name(status, folder, new))  # what a failed try has left
    for folder, data in events.anew(chunks, attempt_number, goes_on=status.outcome is None):
        add(_name(status, folder, new), data)
    for folder in EventFiles.folders(status):
        remove(_name(status, folder, old))


def _name(status: Status, folder: str, number: int) -> str:
    return f"{folder}/{event_file(status.writer, status.started_at, number)}"
