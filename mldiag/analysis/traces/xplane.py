"""Reads XProf's file format, the message XSpace of OpenXLA's xplane.proto, without loading it whole."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mldiag.analysis.traces.errors import TraceError
from mldiag.store.formats.protobuf import Buffer, fields, read_varint, signed

Stats = dict[str, int | float | str]


@dataclass(frozen=True)
class EventType:
    """The name and stats that all events of one type share (XEventMetadata)."""

    name: str = ""
    display_name: str = ""
    stats: tuple[tuple[str, int | float | str], ...] = ()


@dataclass(frozen=True)
class XLine:
    """One thread or stream of a plane."""

    name: str
    started_at: int  # in nanoseconds
    span: tuple[int, int]  # where its bytes start and end


class XPlane:
    """One host or device of a trace. Its events are decoded on demand."""

    def __init__(self, data: Buffer, start: int, end: int) -> None:
        self._data, self._span, self.name = data, (start, end), ""
        self.stat_names: dict[int, str] = {}
        self._line_spans: list[tuple[int, int]] = []
        self._type_spans: dict[int, tuple[int, int]] = {}
        for number, first, last in fields(data, start, end):
            if number == 2:
                self.name = self._text(first, last)
            elif number == 3:
                self._line_spans.append((first, last))
            elif number in (4, 5):
                entry = self._message(first, last)
                key, span = entry.get(1, (0, 0))[0], entry.get(2, (0, 0))
                if number == 4:
                    self._type_spans[key] = span
                else:
                    self.stat_names[key] = self._text(*self._message(*span).get(2, (0, 0)))

    def own_stats(self) -> Stats:
        """Returns what is known about the host or device itself, such as a GPU's name."""
        return self.stats(*self._span, field=6)

    def lines(self) -> Iterator[XLine]:
        for span in self._line_spans:
            # Its name and its time come before its events.
            head = itertools.takewhile(lambda field: field[0] != 4, fields(self._data, *span))
            line = {number: (first, last) for number, first, last in head}
            yield XLine(self._text(*line.get(2, (0, 0))), signed(line.get(3, (0, 0))[0]), span)

    def event_type(self, number: int) -> EventType:
        span = self._type_spans.get(number, (0, 0))
        found = self._message(*span)
        name, display_name = (self._text(*found.get(field, (0, 0))) for field in (2, 4))
        return EventType(name, display_name, tuple(self.stats(*span, field=5).items()))

    def events(self, line: XLine) -> Iterator[tuple[int, int, int, int, int]]:
        """Yields each event's type, its start and end in nanoseconds, and the two arguments for ``stats``."""
        data, zero = self._data, line.started_at
        for number, at, end in fields(data, *line.span):
            if number != 4:
                continue
            head = [0, 0, 0, 0]  # indexed by field number, which is also their order in the file
            while at < end and (tag := data[at]) in (0x08, 0x10, 0x18):
                head[tag >> 3], at = read_varint(data, at + 1)
            if at < end and data[at] != 0x22:  # an aggregate, which has a count in place of a time
                continue
            offset = signed(head[2])
            yield head[1], zero + offset // 1000, zero + (offset + max(0, signed(head[3]))) // 1000, at, end

    def stats(self, start: int, end: int, field: int = 4) -> Stats:
        data, found = self._data, Stats()
        for number, first, last in fields(data, start, end):
            if number != field:
                continue
            name = ""
            for kind, value, after in fields(data, first, last):
                if kind == 1:
                    name = self.stat_names.get(value, "")
                elif kind in (3, 4):
                    found[name] = value if kind == 3 else signed(value)
                elif kind == 7:
                    found[name] = self.stat_names.get(value, "")
                elif kind == 5:
                    found[name] = self._text(value, after)
                elif kind == 2:
                    found[name] = struct.unpack("<d", data[value:after])[0]
        return found

    def _message(self, start: int, end: int) -> dict[int, tuple[int, int]]:
        return {number: (first, last) for number, first, last in fields(self._data, start, end)}

    def _text(self, start: int, end: int) -> str:
        return self._data[start:end].decode(errors="replace")


@contextlib.contextmanager
def open_planes(path: Path) -> Iterator[list[XPlane]]:
    """Maps a trace into memory and yields its planes. Damage found inside the block raises TraceError."""
    with path.open("rb") as file, contextlib.ExitStack() as stack:
        data: Buffer = b""
        if path.stat().st_size:
            data = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        try:
            yield [XPlane(data, start, end) for field, start, end in fields(data, 0, len(data)) if field == 1]
        except (ValueError, IndexError, OverflowError, struct.error) as error:
            raise TraceError(f"it is damaged ({error})") from None
