"""The console's cache of series, and one request's view of it."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from mldiag.console.curves.arrays import Points
from mldiag.console.curves.chunks import Chunks, Writer
from mldiag.console.curves.downsample import Sample, Window, downsample
from mldiag.console.curves.lines import Line, catch_up
from mldiag.console.curves.recent import Recent
from mldiag.console.curves.sources import Source, groups_of, sources_of
from mldiag.console.curves.track import Track
from mldiag.model import names
from mldiag.store.profiles import profiled
from mldiag.store.series import SPEEDS, Series
from mldiag.viewers.located import LocatedAttempt

PACKED_BYTES = 384 << 20
DECODED_BYTES = 768 << 20


@dataclass(frozen=True)
class Wanted:
    name: str
    rank: int | None = None
    host: str | None = None


@dataclass(frozen=True)
class Curve:
    name: str
    sample: Sample
    rank: int | None = None
    host: str | None = None
    timing: list[str] | None = None
    profiled: list[bool] | None = None


class Curves:
    """Chunks are kept packed, so that a series that is asked for later needs no second read."""

    def __init__(self, packed_bytes: int = PACKED_BYTES, decoded_bytes: int = DECODED_BYTES) -> None:
        self._chunks = Chunks(packed_bytes)
        self._lines: Recent[Line] = Recent(decoded_bytes)
        self._turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._chunks.nbytes + self._lines.nbytes

    @contextlib.contextmanager
    def reading(self, attempts: Sequence[LocatedAttempt]) -> Iterator[Reading]:
        """Of one run. Requests for it take turns, and those for other runs do not wait."""
        with self._lock:
            turn = self._turns.setdefault(attempts[0].run.id, threading.Lock())
        with turn:
            yield Reading(attempts, self._chunks, self._lines)


class Reading:
    def __init__(self, attempts: Sequence[LocatedAttempt], chunks: Chunks, lines: Recent[Line]) -> None:
        self.attempts, self._chunks, self._lines = attempts, chunks, lines
        self._writers = [[chunks.follow(each.run.source, w) for w in each.writers] for each in attempts]
        self.groups = groups_of(self._writers)

    @property
    def problems(self) -> list[str]:
        return [problem for writer in self._all_writers() for problem in writer.contents.problems]

    @property
    def ranks(self) -> list[int]:
        tables = (each for writer in self._all_writers() for each in writer.contents.tables.values())
        return sorted({rank for each in tables for _, rank in each if rank is not None})

    @property
    def hosts(self) -> list[str]:
        return sorted({writer.status.host for writer in self._all_writers()})

    def curves(self, wanted: Sequence[Wanted], window: Window) -> Iterator[Curve]:
        """Leaves out those that were not recorded."""
        plans = [(each.name, sources_of(self._writers, each.name, each.rank, each.host)) for each in wanted]
        ready = {source.key: self._line(source) for _, sources in plans for source in sources}
        for writer in self._all_writers():
            room = self._lines.budget - sum(line.nbytes for line in ready.values())
            if room > 0:
                catch_up(self._chunks, writer, list(ready.values()), room)
        for name, sources in plans:
            with self._completed(sources, ready) as lines:
                parts = [(source, line) for source, line in zip(sources, lines, strict=True) if line.track]
                if parts:
                    yield _curve(name, parts, window)

    def clock(self, attempt: LocatedAttempt, rather: str = names.STEP_TIME) -> Track:
        """A series that tells when the attempt did which step. Failing ``rather``, one of the job's own."""
        writers = [self._writers[self.attempts.index(attempt)]]
        groups = groups_of(writers)
        best = sorted(groups, key=lambda name: (name != rather, groups[name] == names.SYSTEM, name != "loss"))
        with self._completed(sources_of(writers, best[0]) if best else [], {}) as lines:
            return lines[0].track if lines else Track()

    def _all_writers(self) -> list[Writer]:
        return [writer for writers in self._writers for writer in writers]

    def _line(self, source: Source) -> Line:
        return self._lines.get(source.key) or Line(source)

    @contextlib.contextmanager
    def _completed(self, sources: Sequence[Source], ready: dict[Hashable, Line]) -> Iterator[list[Line]]:
        lines = [ready.pop(each.key) if each.key in ready else self._line(each) for each in sources]
        for source, line in zip(sources, lines, strict=True):
            for writer in source.writers.values():
                catch_up(self._chunks, writer, [line])
        yield lines
        for source, line in zip(sources, lines, strict=True):  # only now, since ordering by time takes room
            self._lines.put(source.key, line, line.nbytes)


def curve_of(series: Series, window: Window) -> Curve:
    """For a series that is not in chunks."""
    track = Track()
    track.add(Points.of(series.steps, series.times, series.values))
    return Curve(series.name, downsample([track] if track else [], window))


def _curve(name: str, parts: Sequence[tuple[Source, Line]], window: Window) -> Curve:
    sample = downsample([line.track for _, line in parts], window)
    steps, last = sample.points.steps.tolist(), parts[-1][0]
    origins = sample.parts.tolist()
    timing = slowed = None
    if all(name not in source.columns for source, _ in parts):
        by_device = [line.device_timed(sample.points.steps) for _, line in parts]
        timing = ["device" if by_device[part][row] else "host" for row, part in enumerate(origins)]
    if name in SPEEDS:
        by_part = [profiled(steps, source.rank or 0, source.captures) for source, _ in parts]
        slowed = [by_part[part][row] for row, part in enumerate(origins)]
    one_host = all(source.host == last.host for source, _ in parts)
    return Curve(name, sample, last.rank, last.host if one_host else None, timing, slowed)
