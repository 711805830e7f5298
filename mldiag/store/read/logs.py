"""Reads a writer's log: the entries in its chunks, and then the tail file, which ends a very long log."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mldiag.store.formats.chunk import LogEntry, StoredChunk
from mldiag.store.read.chunks import WriterChunks

_CHUNKS_AT_ONCE = 8


class LogLine(NamedTuple):
    """One line of a job's output, without its newline. ``time`` is in Unix seconds."""

    time: float
    host: str
    stream: str  # "stdout", "stderr", "output" if the two were one stream, or "log"
    text: str


def lines_of(entries: Iterable[LogEntry], host: str) -> list[LogLine]:
    return [
        LogLine(time, host, stream, line)
        for time, stream, text in entries
        for line in text.removesuffix("\n").split("\n")
    ]


def chunks_with_tail(writer: WriterChunks, skipped: range = range(0)) -> Iterator[StoredChunk]:
    """Yields the chunks that hold a writer's log, in order, without caching them."""
    tail = writer.tail
    numbers = [number for number in range(writer.first, writer.count) if number not in skipped]
    yield from (chunk for _, chunk in writer.each(numbers, keep=False))
    if tail:
        yield tail


def lines(writer: WriterChunks) -> Iterator[LogLine]:
    for chunk in chunks_with_tail(writer):
        yield from lines_of(chunk.log(), writer.status.host)


def last_lines(writer: WriterChunks, count: int, most_chunks: int | None = None) -> list[LogLine]:
    """Returns the last ``count`` lines. It reads backward only as far as needed, or ``most_chunks``."""
    host = writer.status.host
    found = lines_of(writer.tail.log()[-count:], host) if writer.tail else []
    numbers = range(writer.count - 1, writer.first - 1, -1)[:most_chunks]
    for first in range(0, len(numbers), _CHUNKS_AT_ONCE):
        if len(found) >= count:
            break
        for _, chunk in writer.each(numbers[first : first + _CHUNKS_AT_ONCE]):
            if len(found) < count:
                found[:0] = lines_of(chunk.log()[-count:], host)
    return found[-count:]


def merged(logs: Iterable[Iterable[LogLine]]) -> Iterator[LogLine]:
    """Merges several hosts' lines by time."""
    return heapq.merge(*logs, key=lambda line: line.time)
