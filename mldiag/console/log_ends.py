"""The end of an attempt's log, without reading all of it, or any of it twice."""

from __future__ import annotations

import functools
import heapq
import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator

from mldiag.store.chunk import StoredChunk
from mldiag.store.records import Status
from mldiag.store.run import LogLine
from mldiag.store.run_files import RunFiles
from mldiag.viewers.located import LocatedAttempt

LINES = 200
_LONGEST_LINE = 2000
_HOSTS = 8
_LOOKING_BACK = (8, 32, 128)  # chunks; a job that has long been silent shows fewer lines


def _lines(chunks: Iterable[StoredChunk], host: str) -> Iterator[LogLine]:
    for entry in itertools.chain.from_iterable(chunk.log() for chunk in chunks):
        for text in entry.text.removesuffix("\n").split("\n")[-LINES:]:
            shown = text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…"
            yield LogLine(entry.time, host, entry.stream, shown)


class _WriterLog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: deque[LogLine] = deque(maxlen=LINES)
        self._overflow: list[LogLine] = []  # the store keeps the end of a very long log apart
        self._next_chunk = 0
        self._complete = False

    def read(self, source: RunFiles, writer: Status) -> list[LogLine]:
        with self._lock:
            if not self._complete:
                self._catch_up(source, writer)
                self._overflow = list(_lines(filter(None, [source.log_tail(writer)]), writer.host))[-LINES:]
                self._complete = writer.outcome is not None
            return [*self._lines, *self._overflow]

    def _catch_up(self, source: RunFiles, writer: Status) -> None:
        found: list[LogLine] = []
        end, following = None, self._next_chunk
        for distance in _LOOKING_BACK:
            first = max(self._next_chunk, writer.chunk_count - distance)
            stored = source.chunks(writer, first)
            window = itertools.islice(stored, None if end is None else end - first)
            chunks = {number: chunk for number, chunk in window if end is None or number < end}
            found[:0] = deque(_lines(chunks.values(), writer.host), maxlen=LINES)
            end, following = first, max([following, *(number + 1 for number in chunks)])
            if first == self._next_chunk or len(found) >= LINES:
                break
        if end != self._next_chunk:  # what was kept does not join up with this
            self._lines.clear()
        self._lines.extend(found)
        self._next_chunk = following


class LogEnds:
    def __init__(self) -> None:
        self._log_of = functools.lru_cache(maxsize=128)(lambda store, writer: _WriterLog())

    def of(self, attempt: LocatedAttempt) -> list[LogLine]:
        """Of many hosts, those that failed come first."""
        run = attempt.run
        writers = sorted(attempt.writers, key=lambda w: not (w.outcome and w.outcome.state == "failed"))
        logs = [self._log_of(run.store, each.writer).read(run.source, each) for each in writers[:_HOSTS]]
        return list(heapq.merge(*logs, key=lambda line: line.time))[-LINES:]
