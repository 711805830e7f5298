"""The index of one store, as one process uses it. It asks the store only while someone asks it."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from typing import Any

from sqlalchemy import Row, select

from mldiag.index.database import Database
from mldiag.index.entries import pipeline_run_of
from mldiag.index.lease import Lease, LeaseLostError
from mldiag.index.updating import Round
from mldiag.model.errors import StoreError
from mldiag.model.identity import Task
from mldiag.settings import ConsoleSettings, Settings

PATIENCE = 2.0  # seconds from a round's start for which lists wait for it


class RunIndex:
    """Methods block, are safe in threads, and raise DatabaseError."""

    def __init__(self, settings: Settings, options: ConsoleSettings) -> None:
        self.database, self._settings = Database(settings, options.index_url), settings
        self._lock, self._closed = threading.Lock(), False
        self._thread: threading.Thread | None = None
        self._lease: Lease | None = None
        self._wait_until = 0.0
        self._fault: Exception | None = None

    def update(self) -> None:
        """Starts a round if one is due. A long one goes on in the background."""
        state = self.state()
        with self._lock:
            idle = not (self._thread and self._thread.is_alive())
            if idle and not 0 <= time.time() - state.tried_at < state.pause:
                self._thread = threading.Thread(target=self._in_background, daemon=True)
                self._wait_until = time.monotonic() + PATIENCE
                self._thread.start()
        if self._thread:
            self._thread.join(max(0.0, self._wait_until - time.monotonic()))
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    def catch_up(self) -> None:
        """A whole round, due or not, however long it takes. Raises StoreError."""
        while not self._round() and not self._closed:
            time.sleep(0.1)

    def state(self) -> Row[Any]:
        return self.database.read(lambda c: c.execute(self.database.tables.state.select()).one())

    def runs_of_pipeline_run(self, task: Task) -> list[str]:
        runs, shown = self.database.tables.runs, self.database.tables.shown
        query = select(shown.c.json).where(
            shown.c.id == runs.c.id, runs.c.pipeline_run == pipeline_run_of(task), runs.c.parent.is_(None)
        )
        found = self.database.read(lambda c: c.scalars(query.order_by(runs.c.start, runs.c.id)).all())
        return [json.loads(text)["id"] for text in found]

    def close(self) -> None:
        """A round that is under way ends at its next write, and any process can take up the rest."""
        self._closed = True
        if lease := self._lease:
            lease.release()
        self.database.close()

    def _in_background(self) -> None:
        try:
            with contextlib.suppress(StoreError):  # lists find it in the index's state
                self._round()
        except Exception as error:
            self._fault = error

    def _round(self) -> bool:
        """False if another is at it."""
        while not self._closed:
            lease = Lease(self.database)
            with contextlib.suppress(LeaseLostError), lease.taken() as taken:
                if not taken:
                    return False
                self._lease = lease
                try:
                    trouble = Round(self._settings, lease, self.state()).run()
                finally:
                    self._lease = None
                if trouble:
                    raise StoreError(trouble)
                return True
        return False
