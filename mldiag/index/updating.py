"""One round of bringing the index up to date.

A *look* lists the last hour or two of pointers, and reads the runs that they name and those that are not
final. An *audit*, far more seldom, compares folder names with the index. The first audit is the build.
"""

from __future__ import annotations

import contextlib
import functools
import time
from typing import Any

from sqlalchemy import Row, func, select

from mldiag.index import writing
from mldiag.index.discovery import SKEW, Discovery, hours_between
from mldiag.index.lease import Lease
from mldiag.index.reading import read
from mldiag.index.schema import batches, storable
from mldiag.model.concurrency import each_of
from mldiag.model.errors import StoreError
from mldiag.settings import Settings

_FIRST_BATCH, _LARGEST_BATCH = 50, 500  # the first page soon, and then few transactions
_LONG_ABSENCE = 6 * 3600.0  # after which an audit takes fewer requests than a look
_BUCKET_PAUSE = 10.0


class Round:
    """Raises LeaseLostError and DatabaseError. A store's fault is noted in the index as its trouble."""

    def __init__(self, settings: Settings, lease: Lease, state: Row[Any]) -> None:
        self._settings, self._lease, self._state = settings, lease, state
        self._database, self._tables = lease.database, lease.database.tables
        self._discovery = Discovery(settings.store, lease.database)
        self._began = self._horizon = time.time()  # runs that fall due later wait, so that a round ends
        self._looked_at: float | None = state.looked_at
        self._pause = 0.0 if settings.store_is_local else _BUCKET_PAUSE
        self._trouble: str | None = None
        self._bells: dict[str, writing.Bell] = {}
        self._read: set[str] = set()
        self._expected = self._done = 0

    def run(self) -> str | None:
        """Returns the trouble, if any."""
        state, now = self._state, self._began
        try:
            if state.audit_at is None:
                self._audit(0.0)
            elif not -SKEW < now - state.looked_at < _LONG_ABSENCE:
                self._audit(min(now, state.looked_at))
            else:
                self._look()
                if now >= state.audit_at:
                    self._audit(now)
        except StoreError as error:
            self._trouble = str(error)
        trouble = self._trouble and storable(self._trouble, 2000)
        self._lease.note(looked_at=self._looked_at, tried_at=time.time(), pause=self._pause, trouble=trouble)
        return trouble

    def _look(self) -> None:
        self._horizon, listed, whole = time.time(), 0, True
        for hour in hours_between((self._looked_at or self._began) - SKEW, self._horizon + SKEW):
            try:
                names = self._discovery.pointers_in(hour)
            except StoreError as error:
                self._trouble, whole = str(error), False
                continue
            listed += len(names)
            self._follow(hour, self._discovery.unknown(names))
        self._read_what_is_due()
        self._looked_at = self._horizon if whole else self._looked_at
        self._pause = max(self._pause, min(_BUCKET_PAUSE, listed / 5000))

    def _audit(self, since: float) -> None:
        began = self._horizon = time.time()
        at_home, away = self._discovery.folders()
        cost = time.time() - began
        if self._state.audit_at is None:
            self._expected = len(at_home | away)
            self._done = (
                self._database.read(lambda c: c.scalar(select(func.count()).select_from(self._tables.runs)))
                or 0
            )
        # A clock that writes to a folder may be off by any amount, and listing one is free.
        first = 0.0 if self._settings.store_is_local else max(0.0, since - 86400)
        known, resumed, self._looked_at = self._discovery.all_known(), self._looked_at, began
        try:
            for hour in self._discovery.hours_since(first):
                with contextlib.suppress(StoreError):
                    new = [name for name in self._discovery.pointers_in(hour) if name not in known]
                    for names in batches(new, _LARGEST_BATCH):
                        self._follow(hour, self._discovery.unknown(names))
                        self._look_meanwhile()
        except StoreError:
            self._looked_at = resumed
            raise
        self._read_what_is_due()
        for keys in batches(self._discovery.differences(at_home, away, self._read), _LARGEST_BATCH):
            self._lease.write(functools.partial(writing.queue, tables=self._tables, keys=keys))
            self._read_what_is_due()
            self._look_meanwhile()
        pause = max(60.0 if self._settings.store_is_local else 600.0, len(at_home) / 200, 100 * cost)
        self._lease.note(looked_at=self._looked_at, audit_at=time.time() + pause, progress=None)

    def _look_meanwhile(self) -> None:
        if time.time() - self._horizon > max(5.0, self._pause):
            self._look()

    def _follow(self, hour: str, names: list[str]) -> None:
        for batch in batches(names, _FIRST_BATCH):
            self._bells |= {bell.name: bell for bell in self._discovery.bells(hour, batch)}
            if len(self._bells) >= self._batch_size():
                self._read_what_is_due()

    def _batch_size(self) -> int:
        return min(max(_FIRST_BATCH, len(self._read)), _LARGEST_BATCH)

    def _read_what_is_due(self) -> None:
        settings, tables, folders = self._settings, self._tables, self._tables.folders
        if self._bells:
            self._lease.write(lambda connection: writing.ring(connection, tables, list(self._bells.values())))
            self._bells = {}
        due = select(folders.c.id, folders.c.key).where(folders.c.due_at <= self._horizon)
        due = due.order_by(folders.c.due_at, folders.c.id)
        remote = any("://" in store for store in (settings.store, *settings.allowed_stores))
        while rows := self._database.read(lambda c: c.execute(due.limit(self._batch_size())).all()):
            keys = [row.key for row in rows]
            found = each_of(functools.partial(read, settings), keys, remote)
            self._done += len(set(keys) - self._read)
            self._read.update(keys)
            readings = {row.id: reading for row, reading in zip(rows, found, strict=True)}
            now = max(time.time(), self._horizon)
            keep = functools.partial(
                writing.keep, tables=tables, readings=readings, home=settings.store, now=now
            )
            progress = {"progress": min(0.99, self._done / self._expected)} if self._expected else {}
            self._lease.write(keep, **progress)
