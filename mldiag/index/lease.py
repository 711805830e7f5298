"""Lets one process at a time change the index."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from sqlalchemy import Connection

from mldiag.index.database import Database, DatabaseError

Result = TypeVar("Result")

SECONDS = 12.0  # for which a killed process holds the others up


class LeaseLostError(Exception):
    """Another process has taken over, or the index was deleted. Start again."""


class Lease:
    def __init__(self, database: Database) -> None:
        self.database, self._holder = database, os.urandom(8).hex()

    @contextlib.contextmanager
    def taken(self) -> Iterator[bool]:
        """False if another has it."""
        state, now = self.database.tables.state, time.time()
        # One that ends too late was made before the clock was set back.
        free = ~state.c.held_until.between(now, now + 10 * SECONDS)
        claim = state.update().where(free).values(holder=self._holder, held_until=now + SECONDS)
        if not self.database.write(lambda connection: connection.execute(claim).rowcount):
            yield False
            return
        ended = threading.Event()
        threading.Thread(target=self._renew, args=(ended,), daemon=True).start()
        try:
            yield True
        finally:
            ended.set()
            self.release()

    def release(self) -> None:
        with contextlib.suppress(LeaseLostError, DatabaseError):
            self.note(holder=None, held_until=0)

    def write(self, work: Callable[[Connection], Result], **noted: Any) -> Result:
        """Only while the lease holds. ``noted`` are values for the index's state."""
        state = self.database.tables.state
        check = state.update().where(state.c.holder == self._holder)

        def checked(connection: Connection) -> Result:
            if not connection.execute(check.values({"held_until": time.time() + SECONDS, **noted})).rowcount:
                raise LeaseLostError
            return work(connection)

        return self.database.write(checked)

    def note(self, **values: Any) -> None:
        self.write(lambda _: None, **values)

    def _renew(self, ended: threading.Event) -> None:
        with contextlib.suppress(LeaseLostError, DatabaseError):
            while not ended.wait(SECONDS / 4):
                self.note()
