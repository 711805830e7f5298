"""Merges an attempt's log streams by time, one page at a time."""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from mldiag.logs import cursors
from mldiag.logs.entries import Entry, Filter, Kind
from mldiag.logs.output import OutputStream
from mldiag.logs.records import EventStream, MetricStream
from mldiag.logs.stream import START, EntryStream, LogSource, Position, ScanResult
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import Run

STREAMS: dict[Kind, type[OutputStream | MetricStream | EventStream]] = {
    "output": OutputStream,
    "metric": MetricStream,
    "event": EventStream,
}
_PAGE_CHARACTERS = 1_000_000


class EntryPage(NamedTuple):
    """Consecutive entries of a merged log."""

    entries: list[Entry]  # the oldest first, whichever way it was read
    ids: list[str]
    before: str  # the cursor from which to read backward
    after: str  # the cursor from which to read forward
    more: bool  # whether entries may remain in the direction in which it was read


class Explorer:
    """Reads an attempt's log as it is now. To follow a log, create another and continue from a cursor."""

    def __init__(
        self,
        run: Run,
        attempt: str | None = None,
        wanted: Filter | None = None,
        cache: ChunkCache | None = None,
    ) -> None:
        self._files, self._wanted = run.source.files, wanted or Filter()
        writers = run.writers(run.attempt(attempt).id, self._wanted.host)
        self._sources = self._files.each(lambda status: LogSource(run.source.chunks(status, cache)), writers)
        self._streams: list[EntryStream] = [
            STREAMS[kind](source) for source in self._sources for kind in self._wanted.chosen_kinds
        ]

    @property
    def problems(self) -> list[str]:
        """The files that could not be read so far."""
        return [problem for source in self._sources for problem in source.chunks.problems]

    def page(
        self, cursor: str = "start", backward: bool = False, limit: int = 500, seconds: float = math.inf
    ) -> EntryPage:
        """Reads from "start", "end", a cursor or an entry's id. After ``seconds`` it returns what it has."""
        origin = self._positions(cursor)
        reached, deadline = dict(origin), time.monotonic() + seconds
        rows: list[tuple[Entry, str]] = []
        size, more, moved = 0, False, False
        for stream, found in self._merged(reached, backward):
            full = found.entry and (len(rows) == limit or size > _PAGE_CHARACTERS)
            if full or (moved and time.monotonic() > deadline):
                more = True
                break
            reached[stream.key], moved = found.start if backward else found.end, True
            if found.entry:
                rows.append((found.entry, cursors.entry_id(stream.key, found)))
                size += len(found.entry.text)
            elif len(rows) == limit:  # finding out whether another match follows could take long
                more = True
                break
        if backward:
            rows.reverse()
        before, after = map(cursors.encode, (reached, origin) if backward else (origin, reached))
        return EntryPage([row[0] for row in rows], [row[1] for row in rows], before, after, more)

    def entries(self, cursor: str = "start") -> Iterator[Entry]:
        """Yields all entries from the cursor on, in little memory."""
        return (found.entry for _, found in self._merged(self._positions(cursor), False) if found.entry)

    def _merged(
        self, reached: dict[str, Position], backward: bool
    ) -> Iterator[tuple[EntryStream, ScanResult]]:
        """Merges the streams. An exhausted one is moved to its end in ``reached``, to search it only once."""
        sign = -1 if backward else 1
        scans = [stream.scan(reached[stream.key], backward, self._wanted) for stream in self._streams]

        def advance(index: int) -> tuple[float, int, ScanResult] | None:
            if found := next(scans[index], None):
                return sign * found.time, sign * index, found
            stream = self._streams[index]
            reached[stream.key] = START if backward else max(reached[stream.key], stream.end)
            return None

        heap = [first for first in self._files.each(advance, range(len(scans))) if first]
        heapq.heapify(heap)
        while heap:
            index = abs(heap[0][1])
            yield self._streams[index], heap[0][2]
            if item := advance(index):
                heapq.heapreplace(heap, item)
            else:
                heapq.heappop(heap)

    def _positions(self, cursor: str) -> dict[str, Position]:
        if cursor == "end":
            return {stream.key: stream.end for stream in self._streams}
        if named := cursors.parse_id(cursor):
            key, position, at = named
            found = self._files.each(lambda s: position if s.key == key else s.seek(at), self._streams)
            return {stream.key: each for stream, each in zip(self._streams, found, strict=True)}
        given = {} if cursor == "start" else cursors.decode(cursor)
        return {stream.key: given.get(stream.key, START) for stream in self._streams}
