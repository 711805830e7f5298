"""The console's cache of decoded series, and one request's view of it."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from mldiag.console.charts.downsample import Window
from mldiag.console.charts.drawing import Drawing, Picture
from mldiag.store.read.arrangement import Arrangement
from mldiag.store.read.chunks import ChunkCache, WriterChunks
from mldiag.store.read.series import SeriesReader, read_each
from mldiag.store.read.sized_cache import SizedCache
from mldiag.store.read.sources import AttemptChunks, groups_of
from mldiag.store.series import SPEEDS
from mldiag.viewers.located import LocatedAttempt

DECODED_BYTES = 768 << 20
_OWN_BYTES = 5000  # of a series' Python objects


@dataclass(frozen=True)
class Wanted:
    name: str
    rank: int | None = None
    host: str | None = None


@dataclass(frozen=True)
class Curve:
    name: str
    picture: Picture
    rank: int | None = None
    host: str | None = None
    timing: list[str] | None = None
    profiled: list[bool] | None = None


class _Decoded:
    def __init__(self, wanted: Wanted) -> None:
        self.reader, self.drawing = SeriesReader(wanted.name, wanted.rank, wanted.host), Drawing()

    @property
    def nbytes(self) -> int:
        return _OWN_BYTES + self.reader.nbytes + self.drawing.nbytes


class Curves:
    def __init__(self, chunks: ChunkCache, decoded_bytes: int = DECODED_BYTES) -> None:
        self._chunks = chunks
        self._decoded: SizedCache[_Decoded] = SizedCache(decoded_bytes)
        self._turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._chunks.packed.nbytes + self._decoded.nbytes

    @contextlib.contextmanager
    def reading(self, attempts: Sequence[LocatedAttempt]) -> Iterator[CurveRequest]:
        """Of one run. Requests for it take turns, and those for other runs do not wait."""
        with self._lock:
            turn = self._turns.setdefault(attempts[0].run.id, threading.Lock())
        with turn:
            yield CurveRequest(attempts, self._chunks, self._decoded)


class CurveRequest:
    def __init__(
        self, attempts: Sequence[LocatedAttempt], chunks: ChunkCache, decoded: SizedCache[_Decoded]
    ) -> None:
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
        """Each with its group."""
        return groups_of([self._chunks[self.attempts.index(attempt)]])

    def curves(self, wanted: Sequence[Wanted], window: Window) -> Iterator[Curve]:
        """Leaves out those that were not recorded."""
        ready = {each: self._cached(each) for each in wanted}
        room = self._decoded.budget / 2  # drawing takes as much again
        found = read_each([each.reader for each in ready.values()], self._chunks, room)
        for each, (_, arrangement) in zip(list(ready), found, strict=True):
            decoded = ready.pop(each)
            picture = decoded.drawing.picture(arrangement, window)
            self._decoded.put(self._key(each), decoded, decoded.nbytes)
            if arrangement.kept or arrangement.replaced:
                yield _curve(decoded.reader, picture)

    def arrangement(self, name: str) -> Arrangement:
        """It is good until the request ends."""
        decoded = self._cached(Wanted(name))
        arrangement = decoded.reader.read(self._chunks)
        self._decoded.put(self._key(Wanted(name)), decoded, decoded.nbytes)
        return arrangement

    def _writers(self) -> list[WriterChunks]:
        return [writer for attempt in self._chunks for writer in attempt.writers]

    def _key(self, wanted: Wanted) -> Hashable:
        first = self.attempts[0]
        return first.run.store, first.run.id, first.attempt.id, len(self.attempts) > 1, wanted

    def _cached(self, wanted: Wanted) -> _Decoded:
        return self._decoded.get(self._key(wanted)) or _Decoded(wanted)


def _curve(reader: SeriesReader, picture: Picture) -> Curve:
    timing = [reader.timing_of(piece) for piece in picture.pieces] if reader.is_measured else None
    slowed = None
    if reader.name in SPEEDS:
        attempts = [piece.attempt for piece in picture.pieces]
        by_attempt = {attempt: reader.profiled_of(attempt, picture.steps) for attempt in set(attempts)}
        slowed = [by_attempt[attempt][row] for row, attempt in enumerate(attempts)]
    *_, last = reader.sources.values()
    one_host = all(source.host == last.host for source in reader.sources.values())
    return Curve(reader.name, picture, last.rank, last.host if one_host else None, timing, slowed)
