"""A writer's printed lines. A place in a chunk is a line's number; in the tail, a count of bytes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from mldiag.logs.entries import SEVERITIES, Entry, Filter
from mldiag.logs.severity import rank_of, severities
from mldiag.logs.stream import ChunkStream, Found, Notes, Position
from mldiag.store.formats.chunk import LogEntry
from mldiag.store.read.logs import LogLine, lines_of

TAIL = 1 << 40  # stands for a chunk's number, after all others
_GAP = re.compile(r"\[mldiag: ([0-9,]{1,30}) bytes of output are not stored\]\n")


def _width(stream: str, text: str) -> int:
    """A note stands for its gap, so that places hold when the job's end puts evidence into that gap."""
    gap = _GAP.fullmatch(text) if stream == "log" else None
    return int(gap[1].replace(",", "")) if gap else len(text.encode(errors="replace"))


class OutputStream(ChunkStream):
    kind = "output"

    def _tail(self) -> tuple[int, list[LogEntry]]:
        """How much has dropped out of the moving tail, and what is in it. Their sum places each line."""
        log = self.source.tail.log() if self.source.tail else []
        # A gap in the output itself reads the same, but has a time of its own.
        heading = len(log) > 1 and log[0].stream == "log" and log[0].time == log[1].time
        gap = _GAP.fullmatch(log[0].text) if heading else None
        return (int(gap[1].replace(",", "")), log[1:]) if gap else (0, log)

    @property
    def end(self) -> Position:
        dropped, log = self._tail()
        return (
            (TAIL, dropped + sum(_width(entry.stream, entry.text) for entry in log)) if log else super().end
        )

    def scan(self, position: Position, backward: bool, wanted: Filter) -> Iterator[Found]:
        place = position[1] if position[0] == TAIL else 0
        dropped, log = self._tail()
        if log and backward and place:
            yield from self._scan_tail(dropped, log, range(place), backward, wanted)
        for found in super().scan(position, backward, wanted):
            # Chunks go on beside the tail, so their times say nothing about the lines to come.
            yield found._replace(time=log[0].time) if log and found.time > log[0].time else found
        if log and not backward:
            yield from self._scan_tail(dropped, log, range(place, 1 << 62), backward, wanted)

    def _scan_tail(
        self, dropped: int, log: list[LogEntry], places: range, backward: bool, wanted: Filter
    ) -> Iterator[Found]:
        lines = lines_of(log, self.source.status.host)
        bounds = list(
            itertools.accumulate((_width(line.stream, line.text + "\n") for line in lines), initial=dropped)
        )
        missed = range(places.start, min(dropped, places.stop))
        if missed:
            gap = f"[mldiag: {len(missed):,} bytes of output are not stored]"
            lines.insert(0, lines[0]._replace(stream="log", text=gap))
            bounds.insert(0, missed.start)
        return self._matches(TAIL, Notes(), lines, bounds, places, backward, wanted)

    def _scan_chunk(self, number: int, places: range, backward: bool, wanted: Filter) -> Iterator[Found]:
        notes = self.source.notes(number)
        if notes.silent or (notes.severities and max(notes.severities) < wanted.least_severity):
            return iter(())
        log, needle = self.source.chunks.chunk(number).log(), wanted.text.lower()
        notes.silent = not log
        if not any(needle in entry.text.lower() for entry in log):
            return iter(())
        lines = lines_of(log, self.source.status.host)
        return self._matches(number, notes, lines, range(len(lines) + 1), places, backward, wanted)

    def _matches(
        self,
        number: int,
        notes: Notes,
        lines: list[LogLine],
        bounds: Sequence[int],
        places: range,
        backward: bool,
        wanted: Filter,
    ) -> Iterator[Found]:
        status, needle, least = self.source.status, wanted.text.lower(), wanted.least_severity
        rows = [
            row for row, line in enumerate(lines) if bounds[row] in places and needle in line.text.lower()
        ]
        if not rows:
            return
        if notes.severities is None:
            notes.severities = severities((line.stream, line.text) for line in lines)
        levels = notes.severities
        marks = self.source.marks(min(number, self.source.count - 1), lines[0].time)
        only_rank = status.ranks[0] if len(status.ranks) == 1 else None
        for row in reversed(rows) if backward else rows:
            time, _, stream, text = lines[row]
            if levels[row] < least or not wanted.takes_moment(time, step := marks.step_at(time)):
                continue
            rank = only_rank if (stated := rank_of(text)) is None else stated
            if wanted.takes_rank(rank, status.ranks):
                entry = Entry(time, status.host, stream, text, "output", SEVERITIES[levels[row]], step, rank)
                yield Found(time, (number, bounds[row]), (number, bounds[row + 1]), entry)
