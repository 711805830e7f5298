"""Turns the scalars in a job's own TensorBoard event files into series."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from array import array
from collections.abc import Collection
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from threading import Thread

from mldiag.agent.collect.event_files import EventFile, EventWriters, read_records
from mldiag.agent.collect.tfevents_owners import EventFileOwners
from mldiag.model.identity import path_key
from mldiag.model.names import MAX_NAME_LENGTH, ROLLED_BACK, SUMMARY
from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.tfscalars import restart_in, scalars_in

CURSOR_PREFIX = "events/"
_BATCH_BYTES = 4_000_000
_WAIT_SECONDS, _FINAL_WAIT_SECONDS = 1.0, 10.0
_SHARE_SPENT_SEARCHING = 0.02
_HELD_OUT = frozenset({"val", "valid", "validation", "eval", "evaluation", "test"})


@dataclass(frozen=True)
class ScalarSearch:
    """Says which event files to read, and to whom their scalars belong."""

    root: str
    since: float
    until: float  # a file of no known writer that was opened after this time is another job's
    rank: int  # for files of no known writer
    final: bool
    owners: EventFileOwners


@dataclass
class ScalarBatch:
    """The scalars of one read. ``more`` is set if there is more to read at once."""

    tables: list[Table] = field(default_factory=list)
    corrections: list[Table] = field(default_factory=list)
    cursor: dict[str, int] = field(default_factory=dict)
    more: bool = False


class ScalarReader:
    """Reads each scalar of the job's event files once. ``cursor`` is where an earlier reader stopped."""

    def __init__(self, spool: Path, store: str, writers: EventWriters, cursor: dict[str, int]) -> None:
        self.cursor = dict(cursor)
        self._store, self._writers, self._names = store, writers, _SeriesNames(spool / "summary_names.json")
        self._reading: Future[ScalarBatch] | None = None
        self._files: list[EventFile] = []
        self._search_at = -math.inf

    def read(self, search: ScalarSearch) -> ScalarBatch | None:
        """Returns new scalars, or None while the folder, which may be a network mount, does not answer."""
        earlier = self._reading is not None
        if self._reading is None:
            self._reading = Future()
            Thread(target=self._work, args=(search, self._reading), daemon=True).start()
        if not wait([self._reading], _FINAL_WAIT_SECONDS if search.final else _WAIT_SECONDS).done:
            return None
        reading, self._reading = self._reading, None
        scalars = reading.result()
        self.cursor.update(scalars.cursor)
        scalars.more = scalars.more or (earlier and search.final)
        return scalars

    def _work(self, search: ScalarSearch, reading: Future[ScalarBatch]) -> None:
        try:
            reading.set_result(self._read(search))
        except Exception as error:
            reading.set_exception(error)

    def _read(self, search: ScalarSearch) -> ScalarBatch:
        began = time.monotonic()
        if search.final or began >= self._search_at:
            found = self._writers.files(search.root, self._store, search.since)
            self._files = [f for f in found if f.rank is not None or _opened_at(f.path) <= search.until]
            self._search_at = began + (time.monotonic() - began) / _SHARE_SPENT_SEARCHING
        scalars, budget = ScalarBatch(), _BATCH_BYTES
        tables: dict[tuple[int, str, str | None], Table] = {}
        folders = {file.path.parent for file in self._files}
        for file in sorted(self._files, key=lambda file: (_opened_at(file.path), file.path.name)):
            key = CURSOR_PREFIX + path_key(str(file.path))
            rank = search.rank if file.rank is None else file.rank
            for record in read_records(file.path, self.cursor.get(key, 0), budget):
                points = scalars_in(record)
                if points and search.owners.as_of < points[0][2] <= time.time():
                    break  # it may be from a trial that is not known yet
                scalars.cursor[key] = scalars.cursor.get(key, self.cursor.get(key, 0)) + len(record)
                budget -= len(record)
                restart = restart_in(record)
                if restart and (purged := self._names.in_folder(file.path.parent, rank)):
                    # The writer's own events follow within microseconds, and must not count as earlier.
                    step, at = restart[0], math.nextafter(restart[1], 0)
                    columns = {name: array("d", [0.0]) for name in purged}
                    block = search.owners.block_of(file.path, at)
                    scalars.corrections.append(
                        Table(ROLLED_BACK, rank, array("q", [step]), array("d", [at]), columns, block)
                    )
                for tag, step, at, value in points:
                    block = search.owners.block_of(file.path, at)
                    name = self._names.of(tag, file.path.parent, rank, folders, block)
                    if (rank, name, block) not in tables:
                        empty = array("q"), array("d"), {name: array("d")}
                        tables[rank, name, block] = Table(SUMMARY, rank, *empty, block)
                    table = tables[rank, name, block]
                    table.steps.append(step)
                    table.times.append(at if math.isfinite(at) else time.time())
                    table.columns[name].append(value)
        scalars.tables, scalars.more = list(tables.values()), budget <= 0
        self._names.save()
        return scalars


def _opened_at(path: Path) -> int:
    stamp = path.name.partition(".tfevents.")[2].partition(".")[0]
    return int(stamp) if stamp.isdecimal() else 0


class _SeriesNames:
    """Names each series by its tag, with folder names added where several folders use the same tag."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._names: dict[tuple[str, str, int], str] = {}
        with contextlib.suppress(OSError):
            self._names = {(tag, at, rank): name for tag, at, rank, name in json.loads(file.read_bytes())}
        self._taken: set[tuple[int, str, str | None]] = {
            (rank, name, None) for (_, _, rank), name in self._names.items()
        }
        self._saved = len(self._names)

    def of(self, tag: str, folder: Path, rank: int, folders: Collection[Path], block: str | None) -> str:
        key = (tag, str(folder), rank)
        if key not in self._names:
            name, parts = _preferred_name(tag, folder, folders), list(folder.parts)
            while (rank, name, block) in self._taken and parts:
                name = f"{parts.pop()}/{name}"
            self._taken.add((rank, name, block))
            self._names[key] = name[:MAX_NAME_LENGTH]
        return self._names[key]

    def in_folder(self, folder: Path, rank: int) -> list[str]:
        return [name for (_, at, of), name in self._names.items() if (at, of) == (str(folder), rank)]

    def save(self) -> None:
        if len(self._names) > self._saved:
            with contextlib.suppress(OSError):
                rows = [[*key, name] for key, name in self._names.items()]
                write_bytes(self._file, json.dumps(rows).encode())
                self._saved = len(self._names)


def _preferred_name(tag: str, folder: Path, folders: Collection[Path]) -> str:
    # ``add_scalars`` gives each curve a subfolder: TAG_KEY in PyTorch, TAG/KEY in tensorboardX.
    for parent in filter(folders.__contains__, folder.parents):
        below = folder.relative_to(parent).as_posix()
        if below.startswith((f"{tag.replace('/', '_')}_", f"{tag}/")):
            return f"{tag}/{below[len(tag) + 1 :]}"
    # Decided by name, because the order of writing may differ from one attempt to the next.
    if folder.name in _HELD_OUT and os.path.isdir(folder.with_name("train")):
        return f"{folder.name}/{tag}"
    return tag
