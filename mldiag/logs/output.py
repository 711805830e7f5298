"""Scans a writer's printed lines. An offset is a line number in a chunk, and a count of bytes in the tail."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from mldiag.logs.entries import SEVERITIES, Entry, Filter
from mldiag.logs.severity import rank_of, severities
from mldiag.logs.stream import ChunkNotes, ChunkStream, Position, ScanResult
from mldiag.store.formats.chunk import LogEntry
from mldiag.store.read.logs import LogLine, lines_of

TAIL = 1 << 40  # the chunk number of the tail, which comes after all others
_GAP = re.compile(r"\[mldiag: ([0-9,]{1,30}) bytes of output are not stored\]\n")


def _width(stream: str, text: str) -> int:
    """Returns a text's size in bytes. A gap marker counts as its gap, so offsets hold if that is filled."""
    gap = _GAP.fullmatch(text) if stream == "log" else None
    return int(gap[1].replace(",", "")) if gap else len(text.encode(errors="replace"))


class OutputStream(ChunkStream):
    """The lines that one writer's job printed."""

    kind = "output"

    def _tail(self) -> tuple[int, list[LogEntry]]:
        """Returns the number of bytes that have dropped out of the rolling tail, and its entries."""
        log = self.source.tail.log() if self.source.tail else []
        # A gap marker within the output looks the same, but has a time of its own.
        heading = len(log) > 1 and log[0].stream == "log" and log[0].time == log[1].time
        gap = _GAP.fullmatch(log[0].text) if heading else None
        return (int(gap[1].replace(",", "")), log[1:]) if gap else (0, log)

    @property
    def end(self) -> Position:
        dropped, log = self._tail()
        size = sum(_width(entry.stream, entry.text) for entry in log)
        return (TAIL, dropped + size) if log else super().end

    def scan(self, position: Position, backward: bool, wanted: Filter) -> Iterator[ScanResult]:
        offset = position[1] if position[0] == TAIL else 0
        dropped, log = self._tail()
        if log and backward and offset:
            yield from self._scan_tail(dropped, log, range(offset), backward, wanted)
        for found in super().scan(position, backward, wanted):
            # Chunks are still written alongside the tail, so their times may be later than its lines.
            yield found._replace(time=log[0].time) if log and found.time > log[0].time else found
        if log and not backward:
            yield from self._scan_tail(dropped, log, range(offset, 1 << 62), backward, wanted)

    def _scan_tail(
        self, dropped: int, log: list[LogEntry], offsets: range, backward: bool, wanted: Filter
    ) -> Iterator[ScanResult]:
        lines = lines_of(log, self.source.status.host)
        widths = (_width(line.stream, line.text + "\n") for line in lines)
        bounds = list(itertools.accumulate(widths, initial=dropped))
        missed = range(offsets.start, min(dropped, offsets.stop))
        if missed:
            gap = f"[mldiag: {len(missed):,} bytes of output are not stored]"
            lines.insert(0, lines[0]._replace(stream="log", text=gap))
            bounds.insert(0, missed.start)
        return self._matches(TAIL, ChunkNotes(), lines, bounds, offsets, backward, wanted)

    def _scan_chunk(
        self, number: int, offsets: range, backward: bool, wanted: Filter
    ) -> Iterator[ScanResult]:
        notes = self.source.notes(number)
        if notes.has_no_output or (notes.severities and max(notes.severities) < wanted.least_severity):
            return iter(())
        log, needle = self.source.chunks.chunk(number).log(), wanted.text.lower()
        notes.has_no_output = not log
        if not any(needle in entry.text.lower() for entry in log):
            return iter(())
        lines = lines_of(log, self.source.status.host)
        return self._matches(number, notes, lines, range(len(lines) + 1), offsets, backward, wanted)

    def _matches(
        self,
        number: int,
        notes: ChunkNotes,
        lines: list[LogLine],
        bounds: Sequence[int],
        offsets: range,
        backward: bool,
        wanted: Filter,
    ) -> Iterator[ScanResult]:
        status, needle, least = self.source.status, wanted.text.lower(), wanted.least_severity
        rows = [
            row for row, line in enumerate(lines) if bounds[row] in offsets and needle in line.text.lower()
        ]
        if not rows:
            return
        if notes.severities is None:
            notes.severities = severities((line.stream, line.text) for line in lines)
        levels = notes.severities
        steps = self.source.steps(min(number, self.source.count - 1), lines[0].time)
        only_rank = status.ranks[0] if len(status.ranks) == 1 else None
        for row in reversed(rows) if backward else rows:
            time, _, stream, text = lines[row]
            if levels[row] < least or not wanted.matches_moment(time, step := steps.step_at(time)):
                continue
            rank = only_rank if (stated := rank_of(text)) is None else stated
            if wanted.matches_rank(rank, status.ranks):
                entry = Entry(time, status.host, stream, text, "output", SEVERITIES[levels[row]], step, rank)
                yield ScanResult(time, (number, bounds[row]), (number, bounds[row + 1]), entry)
