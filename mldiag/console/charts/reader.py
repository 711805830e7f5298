"""The console's cache of decoded series, and one request's view of it."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from mldiag.console.charts.builder import ChartBuilder, ChartData
from mldiag.console.charts.downsample import ChartWindow
from mldiag.store.read.chunks import ChunkCache, WriterChunks
from mldiag.store.read.positions import Arrangement
from mldiag.store.read.series import SeriesReader, read_each
from mldiag.store.read.sources import AttemptChunks, groups_of
from mldiag.store.series import SPEEDS
from mldiag.viewers.located import LocatedAttempt

DECODED_BYTES = 768 << 20
_OWN_BYTES = 5300  # of a series' Python objects


@dataclass(frozen=True)
class CurveKey:
    """Names a series: a metric, on a rank or a host."""

    name: str
    rank: int | None = None
    host: str | None = None


@dataclass(frozen=True)
class Curve:
    """One series as it is sent to a chart."""

    name: str
    chart: ChartData
    rank: int | None = None
    host: str | None = None
    timing: list[str] | None = None
    profiled: list[bool] | None = None


class _DecodedSeries:
    """The cached state of one series: its decoded points and its chart arrays."""

    def __init__(self, wanted: CurveKey) -> None:
        self.reader, self.builder = SeriesReader(wanted.name, wanted.rank, wanted.host), ChartBuilder()

    @property
    def nbytes(self) -> int:
        return _OWN_BYTES + self.reader.nbytes + self.builder.nbytes


class CurveCache:
    """Keeps decoded series between requests, within a budget in bytes."""

    def __init__(self, chunks: ChunkCache, decoded_bytes: int = DECODED_BYTES) -> None:
        self._chunks = chunks
        self.budget = decoded_bytes
        # A series larger than the budget counts as filling it, so that the newest one always stays.
        self._decoded = LRUCache[Hashable, _DecodedSeries](
            self.budget, lambda each: min(each.nbytes, self.budget)
        )
        self._run_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._chunks.packed.nbytes + int(self._decoded.currsize)

    @contextlib.contextmanager
    def request(self, attempts: Sequence[LocatedAttempt]) -> Iterator[CurveRequest]:
        """Opens one run for reading. Requests for the same run take turns, and others do not wait."""
        with self._lock:
            run_lock = self._run_locks.setdefault(attempts[0].run.id, threading.Lock())
        with run_lock:
            yield CurveRequest(attempts, self._chunks, self)

    def get(self, key: Hashable) -> _DecodedSeries | None:
        with self._lock:
            return self._decoded.get(key)

    def put(self, key: Hashable, series: _DecodedSeries) -> None:
        with self._lock:
            self._decoded.pop(key, None)  # or its old size would count while room is made for the new
            self._decoded[key] = series


class CurveRequest:
    """Reads some attempts of one run through the cache, for one request."""

    def __init__(self, attempts: Sequence[LocatedAttempt], chunks: ChunkCache, decoded: CurveCache) -> None:
        self.attempts, self._decoded = attempts, decoded
        self._chunks = [
            AttemptChunks(each.number, each.run.chunks(each.attempt.id, chunks)[0].writers)
            for each in attempts
        ]
        self.groups = groups_of(self._chunks)

    @property
    def ranks(self) -> list[int]:
        tables = (each for writer in self._writers() for each in list(writer.contents.tables.values()))
        return sorted({rank for each in tables for _, rank in list(each) if rank is not None})

    @property
    def hosts(self) -> list[str]:
        return sorted({writer.status.host for writer in self._writers()})

    def names_in(self, attempt: LocatedAttempt) -> dict[str, str]:
        """Returns the attempt's metric names, each with its group."""
        return groups_of([self._chunks[self.attempts.index(attempt)]])

    def curves(self, wanted: Sequence[CurveKey], window: ChartWindow) -> Iterator[Curve]:
        """Yields the wanted curves, leaving out those that were not recorded."""
        ready = {each: self._cached(each) for each in wanted}
        room = self._decoded.budget / 2  # drawing takes as much again
        found = read_each([each.reader for each in ready.values()], self._chunks, room)
        for each, (_, arrangement) in zip(list(ready), found, strict=True):
            decoded = ready.pop(each)
            chart = decoded.builder.build(arrangement, window)
            self._decoded.put(self._key(each), decoded)
            if arrangement.kept or arrangement.replaced:
                yield _curve(decoded.reader, chart)

    def arrangement(self, name: str) -> Arrangement:
        """Returns a series' arrangement, which is valid until the request ends."""
        decoded = self._cached(CurveKey(name))
        arrangement = decoded.reader.read(self._chunks)
        self._decoded.put(self._key(CurveKey(name)), decoded)
        return arrangement

    def _writers(self) -> list[WriterChunks]:
        return [writer for attempt in self._chunks for writer in attempt.writers]

    def _key(self, wanted: CurveKey) -> Hashable:
        first = self.attempts[0]
        return first.run.store, first.run.id, first.attempt.id, len(self.attempts) > 1, wanted

    def _cached(self, wanted: CurveKey) -> _DecodedSeries:
        return self._decoded.get(self._key(wanted)) or _DecodedSeries(wanted)


def _curve(reader: SeriesReader, chart: ChartData) -> Curve:
    timing = [reader.timing_of(piece) for piece in chart.segments] if reader.is_measured else None
    slowed = None
    if reader.name in SPEEDS:
        attempts = [piece.attempt for piece in chart.segments]
        by_attempt = {attempt: reader.profiled_of(attempt, chart.steps) for attempt in set(attempts)}
        slowed = [by_attempt[attempt][row] for row, attempt in enumerate(attempts)]
    *_, last = reader.sources.values()
    one_host = all(source.host == last.host for source in reader.sources.values())
    return Curve(reader.name, chart, last.rank, last.host if one_host else None, timing, slowed)
