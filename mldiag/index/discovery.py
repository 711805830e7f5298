"""Finds which runs are new, changed or gone, from names alone."""

from __future__ import annotations

import calendar
import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, select

from mldiag.index.database import Database
from mldiag.index.schema import batches, storable
from mldiag.index.writing import Bell
from mldiag.model.errors import StoreError
from mldiag.model.identity import path_key
from mldiag.store.backends.files import Files
from mldiag.store.formats import layout
from mldiag.store.formats.records import Pointer, decode

SKEW = 20 * 60.0  # object stores refuse a writer whose clock is off by 15 minutes


def hours_between(first: float, last: float) -> list[str]:
    """Their folders of pointers, the newest first."""
    return [layout.pointers(hour * 3600) for hour in range(int(last // 3600), int(first // 3600) - 1, -1)]


class Discovery:
    """Methods raise StoreError."""

    def __init__(self, home: str, database: Database) -> None:
        self._files, self._database, self._tables = Files(home), database, database.tables

    def hours_since(self, first: float) -> Iterator[str]:
        """The folders of pointers that exist from that day on, the newest first."""
        for day in reversed(self._files.names(layout.POINTERS)):
            folder = f"{layout.POINTERS}/{day}"
            if folder >= layout.pointers(first).rpartition("/")[0]:
                with contextlib.suppress(StoreError):  # the runs' own folders make up for it
                    yield from (f"{folder}/{hour}" for hour in reversed(self._files.names(folder)))

    def pointers_in(self, hour: str) -> list[str]:
        """The newest first."""
        names = reversed(self._files.names(hour))
        return [
            name.removesuffix(".json") for name in names if re.fullmatch(r"[\w.-]+\.json", name, re.ASCII)
        ]

    def unknown(self, names: Sequence[str]) -> list[str]:
        column = self._tables.pointers.c.name

        def known(connection: Connection) -> set[str]:
            return {
                n
                for batch in batches(names)
                for n in connection.scalars(select(column).where(column.in_(batch)))
            }

        found = self._database.read(known) if names else set()
        return [name for name in names if name not in found]

    def all_known(self) -> set[str]:
        return self._database.read(
            lambda connection: set(connection.scalars(select(self._tables.pointers.c.name)))
        )

    def bells(self, hour: str, names: Sequence[str]) -> list[Bell]:
        """One that cannot be read now is left for the next look."""
        filed_by = time.time()
        with contextlib.suppress(ValueError):
            filed_by = min(filed_by, calendar.timegm(time.strptime(hour, "pointers/%Y-%m-%d/%H")) + 3600)

        def bell(name: str) -> Bell | None:
            try:
                data = self._files.read(f"{hour}/{name}.json")
            except (FileNotFoundError, StoreError):
                return None
            try:
                # A writer's first pointer comes before its status. Later ones bear a time, and come after.
                return Bell(name, path_key(decode(Pointer, data).run_id), None if "." in name else filed_by)
            except (StoreError, TypeError):
                return Bell(name, None, None)

        return [each for each in self._files.each(bell, names) if each]

    def folders(self) -> tuple[set[str], set[str]]:
        """The keys of the runs in the home store, and of those that it knows to be elsewhere."""
        return _keys(self._files, layout.RUNS), _keys(self._files, layout.LOCATIONS)

    def differences(self, at_home: set[str], away: set[str], skip: set[str]) -> list[str]:
        """The keys of runs that were copied in or deleted, without a pointer to say so."""
        folders, elsewhere = self._tables.folders, self._tables.elsewhere
        homes = select(folders.c.key, folders.c.at_home)
        others = select(elsewhere.c.store, folders.c.key, elsewhere.c.present).where(
            elsewhere.c.folder == folders.c.id
        )
        known, expected = self._database.read(lambda c: (c.execute(homes).all(), c.execute(others).all()))
        changed = (at_home ^ {key for key, present in known if present}) | (away - {key for key, _ in known})
        by_store: dict[str, dict[str, bool]] = defaultdict(dict)
        for store, key, present in expected:
            by_store[store][key] = present
        for store, keys in by_store.items():
            if not keys.keys() <= skip:
                with contextlib.suppress(StoreError):  # its runs stay as they were last seen
                    listed = _keys(Files(store), layout.RUNS)
                    changed |= {key for key, present in keys.items() if present != (key in listed)}
        return sorted(changed - skip)


def _keys(files: Files, folder: str) -> set[str]:
    return {name for name in files.names(folder) if name.isascii() or name == storable(name)}
