"""Writes a task's child runs to the store. Each has an info, a status and a pointer."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Sequence

from mldiag.agent.child_runs.statuses import ChildRun
from mldiag.model.errors import StoreError
from mldiag.settings import Settings
from mldiag.store.backends.files import Files
from mldiag.store.formats import layout
from mldiag.store.formats.records import Pointer, Status, encode

_SECONDS_FOR_HOME_STORE = 3.0


class ChildShipper:
    """Writes child runs that have changed. ``ship`` raises StoreError, and is safe to repeat."""

    def __init__(self, settings: Settings) -> None:
        self._files, self._home = Files(settings.store), Files(settings.home_store)
        self._written: dict[str, ChildRun] = {}
        self._unwritten_pointers: dict[str, Status] = {}  # for a separate home store
        self._pointer_thread: threading.Thread | None = None

    def ship(self, children: Sequence[ChildRun], heartbeat: float, final: bool) -> None:
        """Writes the children that are due. One that is merely running is due every ``heartbeat`` seconds."""
        due = [child for child in children if self._is_due(child, heartbeat)]
        self._files.each(self._write, due)
        if self._unwritten_pointers and not (self._pointer_thread and self._pointer_thread.is_alive()):
            # Another store's faults must not hold this one up.
            self._pointer_thread = threading.Thread(target=self._write_home_pointers, daemon=True)
            self._pointer_thread.start()
        if final and self._pointer_thread:
            self._pointer_thread.join(_SECONDS_FOR_HOME_STORE)

    def _is_due(self, child: ChildRun, heartbeat: float) -> bool:
        known = self._written.get(child.status.run_id)
        if known is None or known is child:
            return known is None
        if child.status.outcome or known.status.outcome:
            return child != known
        silence = child.status.heartbeat_at - known.status.heartbeat_at
        return silence > heartbeat or _milestones(child.status) != _milestones(known.status)

    def _write(self, child: ChildRun) -> None:
        status, known = child.status, self._written.get(child.status.run_id)
        place = layout.RunLayout.of(status.run_id)
        if known is None or known.info != child.info:
            self._files.write(place.info(status.writer), encode(child.info))
        self._files.write(place.status(status.writer), encode(status))
        # The index rereads only the runs that it believes to be running.
        if known is None or known.status.state(time.time()) != "running":
            if self._home.location == self._files.location:
                self._files.write(layout.child_pointer(status, time.time()), self._pointer(status))
            else:
                self._unwritten_pointers[status.run_id] = status
        self._written[status.run_id] = child

    def _write_home_pointers(self) -> None:
        with contextlib.suppress(StoreError):  # the task's own pointer gives the warning; retried later
            while self._unwritten_pointers:
                self._home.each(self._write_home_pointer, list(self._unwritten_pointers.values()))

    def _write_home_pointer(self, status: Status) -> None:
        write = functools.partial(self._home.write, data=self._pointer(status))
        write(f"{layout.RunLayout.of(status.run_id).locations}/{status.writer}.json")
        write(layout.child_pointer(status, time.time()))
        self._unwritten_pointers.pop(status.run_id, None)

    def _pointer(self, status: Status) -> bytes:
        return encode(Pointer(status.run_id, status.attempt, self._files.location, status.started_at))


def _milestones(status: Status) -> object:
    return status.name, status.blocks, status.events[-1:]
