"""One kind of entry from one writer, read in either direction from a position that never moves."""

from __future__ import annotations

import abc
import bisect
import functools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mldiag.logs.entries import Entry, Filter, Kind
from mldiag.logs.steps import Marks, joined, marks_of, span_of
from mldiag.store.read.chunks import BATCH, WriterChunks

Position = tuple[int, int]  # a chunk's number, and a place in it
START: Position = (0, 0)


class Found(NamedTuple):
    """Without an entry it says only how far a search has come, so that a merge need not wait for it."""

    time: float
    start: Position
    end: Position
    entry: Entry | None


@dataclass(slots=True)
class Notes:
    """What has been worked out about a chunk."""

    silent: bool = False  # it holds no output
    severities: bytes | None = None
    marks: Marks | None = None


class LogSource:
    """A writer as the store had it at one moment."""

    def __init__(self, chunks: WriterChunks) -> None:
        self.status, self.chunks = chunks.status, chunks
        self.tail, self.count = chunks.tail, chunks.count

    def notes(self, number: int) -> Notes:
        notes: Notes = self.chunks.notes.setdefault(number, Notes())
        return notes

    def span(self, numbers: Sequence[int]) -> tuple[float, float] | None:
        """The first and last time in the first of these chunks that holds anything."""
        return next(filter(None, (span_of(self.chunks.chunk(number)) for number in numbers)), None)

    def chunk_after(self, time: float) -> int:
        """The first that begins at that time or later."""

        def begins_at(number: int) -> float:
            return (self.span(range(number, min(self.count, number + BATCH))) or [math.inf])[0]

        return bisect.bisect_left(range(self.count), time, self.chunks.first, key=begins_at)

    def marks(self, number: int, since: float) -> Marks:
        """The steps from a time on, as far as the chunks up to this one know them."""
        parts, reach = [], self.count
        if self.status.step is None:
            reach = 1 if self.status.outcome else BATCH  # until the end, a status may lag behind its chunks
        for earlier in range(number, max(self.chunks.first - 1, number - reach), -1):
            if number - earlier > 1 and (number - earlier) % BATCH == 2:
                self.chunks.prefetch(range(max(0, earlier - BATCH + 1), earlier + 1))
            notes = self.notes(earlier)
            marks = notes.marks = notes.marks or marks_of(self.chunks.chunk(earlier))
            if marks.times:
                parts.append(marks)
                if marks.times[0] <= since:
                    break
        return parts[0] if len(parts) == 1 else joined(parts)


class Stream(abc.ABC):
    kind: Kind

    def __init__(self, source: LogSource) -> None:
        self.source = source

    @functools.cached_property
    def key(self) -> str:
        """Short, because a cursor holds one for each stream."""
        return f"{self.kind[0]}{zlib.crc32(self.source.status.writer.encode()):08x}"

    @property
    @abc.abstractmethod
    def end(self) -> Position: ...

    @abc.abstractmethod
    def scan(self, position: Position, backward: bool, wanted: Filter) -> Iterator[Found]: ...

    def seek(self, time: float) -> Position:
        """Just before the first entry of that time or later."""
        later = self.scan(self._shortly_before(time), False, Filter(since=time))
        return next((found.start for found in later if found.time >= time), self.end)

    def _shortly_before(self, time: float) -> Position:
        return START


class ChunkStream(Stream):
    @abc.abstractmethod
    def _scan_chunk(self, number: int, places: range, backward: bool, wanted: Filter) -> Iterator[Found]: ...

    @property
    def end(self) -> Position:
        return self.source.count, 0

    def scan(self, position: Position, backward: bool, wanted: Filter) -> Iterator[Found]:
        (first, place), count, chunks = position, self.source.count, self.source.chunks
        numbers = range(max(first, chunks.first), count)
        if backward:
            numbers = range(min(first - (place == 0), count - 1), chunks.first - 1, -1)
        for at in range(0, len(numbers), BATCH):
            batch, found = numbers[at : at + BATCH], None
            chunks.prefetch(batch)
            for number in batch:
                places = range(1 << 62)
                if number == first:
                    places = places[:place] if backward else places[place:]
                for found in self._scan_chunk(number, places, backward, wanted):
                    yield found
            if found is None and at + BATCH < len(numbers):
                span = self.source.span(batch) or (-math.inf, math.inf)
                reached = (batch[-1] + (not backward), 0)
                yield Found(span[backward], reached, reached, None)

    def _shortly_before(self, time: float) -> Position:
        return max(0, self.source.chunk_after(time) - BATCH), 0
