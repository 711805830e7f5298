"""Copies a writer's scalars into a mirror, as one growing event file in each folder."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from mldiag.model.config_sources import flat_settings
from mldiag.model.labels import labels_by_name
from mldiag.store.formats.layout import RunLayout, event_file
from mldiag.store.formats.records import Status, decode_if_valid
from mldiag.store.formats.tfevents import EventFiles, folder_in_parent
from mldiag.store.read.follow import in_batches
from mldiag.store.run_files import RunFiles
from mldiag.viewers.located import LocatedAttempt
from mldiag.viewers.naming import folder_name

_CHUNKS_PER_WRITE = 100
_GROWTH_BETWEEN_REVISIONS = 1.1  # so that writing a live run again takes time in proportion to its length
MOST_CHILDREN = 200  # of a writer, the newest; TensorBoard slows down with each run


def copy_scalars(
    attempt: LocatedAttempt,
    writer: Status,
    progress: dict[str, Any],
    add: Callable[[str, bytes], None],
    remove: Callable[[str], None],
    label: str = "",
) -> None:
    """Brings the files of one of the run's writers, or of one of its child runs', up to date.

    ``progress`` is JSON data, empty at first. ``add`` appends to a file, given by its path in the mirror.
    A child run's folder ends with the ``label`` that it had at the first call.
    """
    status = dataclasses.replace(writer, attempt=attempt.alias)
    chunks, events = attempt.run.source.chunks(status), EventFiles(progress.get("events"))
    if writer.children:  # later chunks may hold trials that this status does not list yet
        chunks.count = writer.chunk_count
    if not progress:
        # Format 1 has no corrections, so only the whole series tells where a retry's first points lie.
        is_old_retry = attempt.number > 1 and writer.last_steps is None
        progress.update(next=chunks.first, file=0, files=[], shown=[], blocks=[], is_stale=is_old_retry)
        progress["label"] = label and f", {folder_name(label)}"

    def append(folder: str, number: int, data: bytes) -> None:
        if writer.run_id != attempt.run.id:
            above, own, *below = folder_in_parent(folder, writer).split("/")
            folder = "/".join([above, own + progress.get("label", ""), *below])
        name = f"{folder}/{event_file(writer.writer, writer.started_at, number)}"
        progress["files"] = sorted({*progress["files"], name})
        add(name, data)

    def remove_files(are_current: bool) -> None:
        for name in list(progress["files"]):
            if (int(name.rpartition(".")[2]) == progress["file"]) == are_current:
                remove(name)
                progress["files"].remove(name)

    moved_blocks = set(progress["blocks"]).symmetric_difference(writer.blocks)
    if writer.parent is None:  # a parent only loses blocks, and a child may gain one that is under way
        moved_blocks.intersection_update(progress["shown"])
    progress["is_stale"] |= bool(moved_blocks) and progress["next"] > chunks.first
    progress["blocks"] = list(writer.blocks)
    for batch in in_batches(chunks.each(range(progress["next"], chunks.count)), _CHUNKS_PER_WRITE):
        for folder, data in events.encode_next(status, [chunk for _, chunk in batch]).items():
            append(folder, progress["file"], data)
        shown = sorted({*progress["shown"], *(block for _, chunk in batch for block in chunk.blocks())})
        progress.update(events=events.state, next=batch[-1][0] + 1, shown=shown)
    is_due = (
        attempt.attempt.state != "running" or chunks.count >= _GROWTH_BETWEEN_REVISIONS * progress["file"]
    )
    if (progress["is_stale"] or events.is_outdated) and is_due:
        remove_files(are_current=False)  # left by an interrupted rewrite
        # Under another name, since a running TensorBoard continues a file from its last offset.
        number = max(progress["file"] + 1, chunks.count)
        for folder, data in events.encode_all(chunks, attempt.number, goes_on=writer.outcome is None):
            append(folder, number, data)
        remove_files(are_current=True)
        progress.update(events=events.state, file=number, is_stale=False)


class ChildWriters:
    """Reads the statuses of a task's child runs: one request for each, and none once it has succeeded."""

    def __init__(self) -> None:
        self._final: dict[str, Status] = {}
        self._configs: dict[str, dict[str, str]] = {}

    def labels(self, attempt: LocatedAttempt, children: Sequence[Status]) -> list[str]:
        """Returns the children's labels among each other. It reads each config once. Raises StoreError."""
        files = attempt.run.source.files

        def config_of(child: Status) -> dict[str, str]:
            if not self._configs.get(child.run_id):
                info = RunFiles(files, RunLayout.of(child.run_id)).info(child)
                self._configs[child.run_id] = dict(flat_settings(info.config))
            return self._configs[child.run_id]

        return labels_by_name([child.name for child in children], list(files.each(config_of, children)))

    def of(self, attempt: LocatedAttempt) -> list[Status]:
        """Returns the statuses of an attempt's children. Raises StoreError."""
        files = attempt.run.source.files

        def read(path: str) -> Status | None:
            if path in self._final:
                return self._final[path]
            status = decode_if_valid(Status, files.read_if_exists(path))  # its own page reports any damage
            if status and status.outcome and status.outcome.state != "failed":  # a failed one may restart
                self._final[path] = status
            return status

        shown = set(attempt.run.children)  # without the deleted ones
        paths = [
            RunLayout.of(child).status(writer.writer)
            for writer in attempt.writers
            for child in writer.children[-MOST_CHILDREN:]
            if child in shown
        ]
        return [status for status in files.each(read, paths) if status and status.parent == attempt.run.id]
