"""The base of log streams. A stream reads one kind of entry from one writer, forward or backward."""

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
from mldiag.logs.steps import StepTimeline, joined, span_of, timeline_of
from mldiag.store.read.chunks import BATCH, WriterChunks

Position = tuple[int, int]  # a chunk's number and an offset in it; an entry's position never changes
START: Position = (0, 0)


class ScanResult(NamedTuple):
    """A matching entry and its position. Without an entry it reports progress, so that a merge can go on."""

    time: float
    start: Position
    end: Position
    entry: Entry | None


@dataclass(slots=True)
class ChunkNotes:
    """What has been computed about a chunk, cached for later scans."""

    has_no_output: bool = False
    severities: bytes | None = None
    steps: StepTimeline | None = None


class LogSource:
    """One writer's chunks and log tail, as the store had them at one moment."""

    def __init__(self, chunks: WriterChunks) -> None:
        self.status, self.chunks = chunks.status, chunks
        self.tail, self.count = chunks.tail, chunks.count

    def notes(self, number: int) -> ChunkNotes:
        notes: ChunkNotes = self.chunks.notes.setdefault(number, ChunkNotes())
        return notes

    def span(self, numbers: Sequence[int]) -> tuple[float, float] | None:
        """Returns the first and last time in the first of these chunks that is not empty."""
        return next(filter(None, (span_of(self.chunks.chunk(number)) for number in numbers)), None)

    def chunk_after(self, time: float) -> int:
        """Returns the number of the first chunk that begins at that time or later."""

        def begins_at(number: int) -> float:
            return (self.span(range(number, min(self.count, number + BATCH))) or [math.inf])[0]

        return bisect.bisect_left(range(self.count), time, self.chunks.first, key=begins_at)

    def steps(self, number: int, since: float) -> StepTimeline:
        """Returns the steps reached from a time on, according to the chunks up to this one."""
        parts, reach = [], self.count
        if self.status.step is None:
            reach = 1 if self.status.outcome else BATCH  # until the end, a status may lag behind its chunks
        for earlier in range(number, max(self.chunks.first - 1, number - reach), -1):
            if number - earlier > 1 and (number - earlier) % BATCH == 2:
                self.chunks.prefetch(range(max(0, earlier - BATCH + 1), earlier + 1))
            notes = self.notes(earlier)
            steps = notes.steps = notes.steps or timeline_of(self.chunks.chunk(earlier))
            if steps.times:
                parts.append(steps)
                if steps.times[0] <= since:
                    break
        return parts[0] if len(parts) == 1 else joined(parts)


def stream_key(kind: Kind, writer: str) -> str:
    return f"{kind[0]}{zlib.crc32(writer.encode()):08x}"


class EntryStream(abc.ABC):
    """One kind of entry from one writer."""

    kind: Kind

    def __init__(self, source: LogSource) -> None:
        self.source = source

    @functools.cached_property
    def key(self) -> str:
        """The stream's name in cursors. It is short, because a cursor holds one for each stream."""
        return stream_key(self.kind, self.source.status.writer)

    @property
    @abc.abstractmethod
    def end(self) -> Position: ...

    @abc.abstractmethod
    def scan(self, position: Position, backward: bool, wanted: Filter) -> Iterator[ScanResult]: ...

    def seek(self, time: float) -> Position:
        """Returns the position just before the first entry of that time or later."""
        later = self.scan(self._shortly_before(time), False, Filter(since=time))
        return next((found.start for found in later if found.time >= time), self.end)

    def _shortly_before(self, time: float) -> Position:
        return START


class ChunkStream(EntryStream):
    """A stream whose entries are in chunks."""

    @abc.abstractmethod
    def _scan_chunk(
        self, number: int, offsets: range, backward: bool, wanted: Filter
    ) -> Iterator[ScanResult]: ...

    @property
    def end(self) -> Position:
        return self.source.count, 0

    def scan(self, position: Position, backward: bool, wanted: Filter) -> Iterator[ScanResult]:
        (first, offset), count, chunks = position, self.source.count, self.source.chunks
        numbers = range(max(first, chunks.first), count)
        if backward:
            numbers = range(min(first - (offset == 0), count - 1), chunks.first - 1, -1)
        for at in range(0, len(numbers), BATCH):
            batch, found = numbers[at : at + BATCH], None
            chunks.prefetch(batch)
            for number in batch:
                offsets = range(1 << 62)
                if number == first:
                    offsets = offsets[:offset] if backward else offsets[offset:]
                for found in self._scan_chunk(number, offsets, backward, wanted):
                    yield found
            if found is None and at + BATCH < len(numbers):
                span = self.source.span(batch) or (-math.inf, math.inf)
                reached = (batch[-1] + (not backward), 0)
                yield ScanResult(span[backward], reached, reached, None)

    def _shortly_before(self, time: float) -> Position:
        return max(0, self.source.chunk_after(time) - BATCH), 0
