"""Scans a writer's metric values and events as log entries."""

from __future__ import annotations

import bisect
import itertools
import math
import time
from array import array
from collections.abc import Iterator

from mldiag.logs.cursors import entry_id
from mldiag.logs.entries import SEVERITIES, Entry, Filter, Severity
from mldiag.logs.severity import INFO, WARNING
from mldiag.logs.stream import START, ChunkStream, EntryStream, Position, ScanResult, stream_key
from mldiag.model import alerts
from mldiag.store.formats.records import Event, Status

_COLUMNS = 1 << 20  # a point's offset is its row in time order, times this, plus its column
_IN_A_NUMBER = frozenset("0123456789.e+-nanif")
_ROWS_BETWEEN_PROGRESS = 10_000


class MetricStream(ChunkStream):
    """The metric values that one writer recorded, in time order."""

    kind = "metric"

    def scan(self, position: Position, backward: bool, wanted: Filter) -> Iterator[ScanResult]:
        return iter(()) if wanted.least_severity > WARNING else super().scan(position, backward, wanted)

    def _scan_chunk(
        self, number: int, offsets: range, backward: bool, wanted: Filter
    ) -> Iterator[ScanResult]:
        chunk, status, needle = self.source.chunks.chunk(number), self.source.status, wanted.text.lower()
        in_values = "=" in needle or _IN_A_NUMBER.issuperset(needle)
        names = {
            n for _, _, n in chunk.names() if wanted.matches_name(n) and (in_values or needle in n.lower())
        }
        if not names:
            return
        tables, least = list(chunk.tables()), wanted.least_severity
        columns = [
            [
                (offset, name, values)
                for offset, (name, values) in enumerate(table.columns.items())
                if name in names and (least <= INFO or not math.isfinite(sum(values)))
            ]
            if wanted.matches_rank(table.rank, status.ranks)
            else []
            for table in tables
        ]
        if not any(columns):
            return
        times = array("d", itertools.chain.from_iterable(table.times for table in tables))
        firsts = list(itertools.accumulate((len(table.times) for table in tables), initial=0))
        order = array("q", sorted(range(len(times)), key=times.__getitem__))
        indexes = range(offsets.start // _COLUMNS, min(len(order), offsets.stop // _COLUMNS + 1))
        for count, index in enumerate(reversed(indexes) if backward else indexes, 1):
            which = bisect.bisect_right(firsts, order[index]) - 1
            table, row = tables[which], order[index] - firsts[which]
            at, step = table.times[row], table.steps[row]
            if count % _ROWS_BETWEEN_PROGRESS == 0:
                reached = (number, (index + backward) * _COLUMNS)
                yield ScanResult(at, reached, reached, None)
            if not wanted.matches_moment(at, step):
                continue
            for column, name, values in reversed(columns[which]) if backward else columns[which]:
                offset, value = index * _COLUMNS + column, values[row]
                level, text = INFO if math.isfinite(value) else WARNING, f"{name}={value!r}"
                if offset in offsets and level >= least and needle in text.lower():
                    severity = SEVERITIES[level]
                    entry = Entry(
                        at, status.host, None, text, "metric", severity, step, table.rank, name, value
                    )
                    yield ScanResult(at, (number, offset), (number, offset + 1), entry)


class EventStream(EntryStream):
    """One writer's events.

    An offset is a strictly increasing time in microseconds, because a status drops events from mid-list.
    """

    kind = "event"

    @property
    def end(self) -> Position:
        events = _events_of(self.source.status)
        return (0, events[-1][0] + 1) if events else START

    def scan(self, position: Position, backward: bool, wanted: Filter) -> Iterator[ScanResult]:
        status, needle = self.source.status, wanted.text.lower()
        events = [pair for pair in _events_of(status) if (pair[0] < position[1]) == backward]
        for offset, event in reversed(events) if backward else events:
            severity = _severity_of(event, status)
            if (
                wanted.matches_name(event.kind)
                and (needle in event.message.lower() or needle in event.kind.lower())
                and SEVERITIES.index(severity) >= wanted.least_severity
                and wanted.matches_rank(None, status.ranks)
                and wanted.matches_moment(event.time, step := self._step_at(event.time))
            ):
                entry = Entry(
                    event.time, status.host, None, event.message, "event", severity, step, None, event.kind
                )
                yield ScanResult(event.time, (0, offset), (0, offset + 1), entry)

    def _step_at(self, at: float) -> int | None:
        source = self.source
        if source.status.step is None or at <= source.status.started_at:
            return None
        return source.steps(min(source.chunk_after(at), source.count - 1), at).step_at(at)


def events_with_ids(status: Status) -> list[tuple[str, Event]]:
    """Returns a writer's events, each with its id in the log. It reads nothing from the store."""
    key = stream_key("event", status.writer)
    return [
        (entry_id(key, ScanResult(event.time, (0, offset), (0, offset + 1), None)), event)
        for offset, event in _events_of(status)
    ]


def _events_of(status: Status) -> list[tuple[int, Event]]:
    events = status.events_at(time.time())
    offsets = itertools.accumulate((int(e.time * 1e6) for e in events), lambda a, b: max(a + 1, b))
    return list(zip(offsets, events, strict=True))


def _severity_of(event: Event, status: Status) -> Severity:
    state = status.outcome.state if status.outcome and event.kind == "ended" else event.kind
    if state in ("failed", "lost", alerts.STOPPED):
        return "error"
    return "warning" if state in ("warning", "signal", "torn_tail", "cancelled", *alerts.ALERTS) else "info"
