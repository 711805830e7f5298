"""Stores a run's state ahead of its data, so that a long backlog does not make the run look lost."""

from __future__ import annotations

import dataclasses
import threading
import time
from typing import Any

from mldiag.agent.ship.shipper import Shipment, Shipper
from mldiag.model.states import INCOMPLETE
from mldiag.store.backends.files import Files
from mldiag.store.formats import layout
from mldiag.store.formats.records import Event, Status


class StatusShipper(Shipper):
    """A shipper whose status a second thread may write while ``ship`` is busy."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.status_stored_at = time.time()
        self.has_interim_end = False
        self._status_lock = threading.RLock()
        self._has_end = False
        self._interim_heartbeat = 0.0

    def write_interim(self, shipment: Shipment) -> None:
        """The status, with as many chunks as the store has. Raises StoreError."""
        with self._status_lock:
            if self._has_end:
                return
            if self._milestones is None:
                self._register(shipment)
            status, now = self._traces.marked(shipment.status), time.time()
            events = status.events
            if status.outcome:
                told = (
                    f"some of the run's data is still to come from {status.host}. "
                    "If it does not arrive, run `mldiag sync` there"
                )
                events = [*events, Event(INCOMPLETE, now, told)]
            count, pieces = min(self._shipped, status.chunk_count), dict(self.summaries.pieces)
            super()._write_status(
                dataclasses.replace(
                    status, heartbeat_at=now, events=events, chunk_count=count, summaries=pieces
                )
            )
            self.status_stored_at = self._interim_heartbeat = now
            self.has_interim_end = status.outcome is not None

    def point_again(self, status: Status) -> None:
        """The index reads a run that has ended only when a new pointer names it. Raises StoreError."""
        pointer = self._pointer(status)[1]
        Files(self._settings.home_store).write(layout.late_pointer(status.writer, time.time()), pointer)

    def _write_status(self, status: Status) -> None:
        with self._status_lock:
            if status.outcome is None and self.has_interim_end:
                return  # an older shipment has only now come through
            heartbeat_at = max(status.heartbeat_at, self._interim_heartbeat)
            super()._write_status(dataclasses.replace(status, heartbeat_at=heartbeat_at))
            self.status_stored_at, self._has_end = time.time(), status.outcome is not None
