"""Reads the statuses of the child runs whose curves a task's TensorBoard shows."""

from __future__ import annotations

import contextlib

from mldiag.model.errors import StoreError
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Status, decode
from mldiag.viewers.located import LocatedAttempt

MOST_CHILDREN = 200  # of a writer, the newest; TensorBoard slows down with each run


class ChildWriters:
    """One request for each child that runs, and none for one that has succeeded."""

    def __init__(self) -> None:
        self._final: dict[str, Status] = {}

    def of(self, attempt: LocatedAttempt) -> list[Status]:
        """Raises StoreError if the store does not answer."""
        files = attempt.run.source.files

        def read(path: str) -> Status | None:
            if path in self._final:
                return self._final[path]
            try:
                data = files.read(path)
            except FileNotFoundError:
                return None
            with contextlib.suppress(StoreError):  # the child's own page says what is wrong with it
                status = decode(Status, data)
                if status.outcome and status.outcome.state != "failed":  # a failed one may be restarted
                    self._final[path] = status
                return status
            return None

        paths = [
            RunLayout.of(child).status(writer.writer)
            for writer in attempt.writers
            for child in writer.children[-MOST_CHILDREN:]
        ]
        return [status for status in files.each(read, paths) if status and status.parent == attempt.run.id]
