"""Writes XProf's file format: the message XSpace of OpenXLA's xplane.proto.

XProf nests a line's events in the order in which they are stored. They may be added in any order, and are
sorted through a temporary file, so that memory does not grow with their number.
"""

from __future__ import annotations

import contextlib
import heapq
import itertools
import marshal
import operator
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

from mldiag.analysis.traces.errors import TraceError
from mldiag.analysis.traces.memo import Memo
from mldiag.store.formats.protobuf import (
    CONTINUED_14_BITS,
    UP_TO_14_BITS,
    integer,
    nested,
    padded_varint,
    text,
    varint,
)

# Its start in nanoseconds, its duration negated so that a parent sorts first, its type, and its stats.
PendingEvent = tuple[int, int, int, bytes]

_BYTES_IN_MEMORY = 32_000_000
_EVENT_OVERHEAD = 200  # what Python needs for an event, besides its stats
_EVENTS_PER_BLOCK = 200
_EVENTS_PER_WRITE = 2000
_LARGEST_MESSAGE = 2**31 - 1
_DOUBLE = struct.Struct("<Bd")
_PADDED_14_BITS: Memo[int, bytes] = Memo(lambda number: bytes([number & 127 | 128, number >> 7]))
_EVENT_TAGS: Memo[int, bytes] = Memo(lambda size: b"\x22" + varint(size))


class XLineWriter:
    """The events of one thread or stream, in memory or spilled to the temporary file."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.events: list[PendingEvent] = []
        self.spilled: list[tuple[int, int]] = []  # sorted runs: where each starts, and its number of blocks


class XPlaneWriter:
    """The lines, event types and stat names of one host or device."""

    def __init__(self, number: int, name: str) -> None:
        self.number, self.name = number, name
        self.lines: list[XLineWriter] = []
        self.stats = b""
        self._event_types: list[bytes] = []
        self._stat_names: dict[str, bytes] = {}

    def line(self, name: str) -> XLineWriter:
        self.lines.append(XLineWriter(name))
        return self.lines[-1]

    def event_type(self, name: str, display_name: str = "", stats: Mapping[str, object] = {}) -> int:
        number = len(self._event_types) + 1
        described = b"".join(self.stat(key, value, field=5) for key, value in stats.items())
        self._event_types.append(
            integer(1, number) + text(2, name) + (text(4, display_name) if display_name else b"") + described
        )
        return number

    def stat(self, name: str, value: object, field: int = 4) -> bytes:
        """Encodes a stat, by default as a field of an event. Anything but a number is stored as text."""
        if type(value) is int and -(2**63) <= value < 2**63:
            stat = b"\x08%b\x20%b" % (self._stat_id(name), varint(value))
            return b"%c%c%b" % (field << 3 | 2, len(stat), stat)
        if type(value) is float:
            stat = b"\x08%b%b" % (self._stat_id(name), _DOUBLE.pack(0x11, value))
        else:
            data = str(value).encode(errors="replace")  # one lone surrogate would fail the whole message
            stat = b"\x08%b\x2a%b%b" % (self._stat_id(name), varint(len(data)), data)
        return b"%c%b%b" % (field << 3 | 2, varint(len(stat)), stat)

    def number_stats(self, name: str, numbers: Iterable[int | None]) -> list[bytes]:
        """Encodes one stat for many events at once. The numbers must fit 64 bits, and None gives no stat."""
        key = b"\x08%b\x20" % self._stat_id(name)
        head, more, last = b"\x22%c%b" % (len(key) + 4, key), CONTINUED_14_BITS, _PADDED_14_BITS
        return [
            b""
            if n is None
            else head + more[n & 0x3FFF] + last[n >> 14]
            if n < 1 << 28
            else self.stat(name, n)
            for n in numbers
        ]

    def shared_stat(self, name: str, value: str) -> bytes:
        """Encodes a stat whose text many events share. The text is stored only once."""
        return nested(4, b"\x08" + self._stat_id(name) + b"\x38" + self._stat_id(value))

    def _stat_id(self, name: str) -> bytes:
        known = self._stat_names
        return known.get(name) or known.setdefault(name, varint(len(known) + 1))

    def event_heads(self) -> list[bytes]:
        """Returns, for each type by its number, how its events begin."""
        return [b"\x08%b\x10" % varint(number) for number in range(len(self._event_types) + 1)]

    def tables(self) -> Iterator[bytes]:
        for number, event_type in enumerate(self._event_types, 1):
            yield nested(4, integer(1, number) + nested(2, event_type))
        for number, name in enumerate(self._stat_names, 1):
            yield nested(5, integer(1, number) + nested(2, integer(1, number) + text(2, name)))


class XSpaceWriter:
    """Collects a trace's planes and events, and writes them as one file."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._planes: list[XPlaneWriter] = []
        self._buffered_bytes = 0

    def plane(self, number: int, name: str) -> XPlaneWriter:
        self._planes.append(XPlaneWriter(number, name))
        return self._planes[-1]

    def add(self, line: XLineWriter, start: int, duration: int, event_type: int, stats: bytes) -> None:
        """Adds an event to a line. Times are in nanoseconds."""
        self.add_many(line, [start], [start + duration], [event_type], [stats])

    def add_many(
        self,
        line: XLineWriter,
        starts: Sequence[int],
        ends: Sequence[int],
        event_types: Iterable[int],
        stats: Sequence[bytes],
    ) -> None:
        line.events += zip(starts, map(operator.sub, starts, ends), event_types, stats, strict=True)
        self._buffered_bytes += _EVENT_OVERHEAD * len(stats) + sum(map(len, stats))
        if self._buffered_bytes > _BYTES_IN_MEMORY:
            self._spill()

    def write(self, file: IO[bytes], host: str, origin: int) -> None:
        """Writes the file. ``origin`` is the time that the viewer shows as zero; no event may precede it."""
        for plane in self._planes:
            with _message(file, 1):
                file.write(integer(1, plane.number) + text(2, plane.name) + plane.stats)
                heads = plane.event_heads()
                for number, line in enumerate(plane.lines, 1):
                    with _message(file, 3):
                        file.write(integer(1, number) + text(2, line.name))
                        file.writelines(self._encoded(line, heads, origin))
                file.writelines(plane.tables())
        file.write(text(4, host))

    def _spill(self) -> None:
        for line in (line for plane in self._planes for line in plane.lines if line.events):
            line.events.sort()
            firsts = range(0, len(line.events), _EVENTS_PER_BLOCK)
            line.spilled.append((self._scratch.tell(), len(firsts)))
            for first in firsts:
                block = marshal.dumps(line.events[first : first + _EVENTS_PER_BLOCK])
                self._scratch.write(len(block).to_bytes(8, "little") + block)
            line.events.clear()
        self._buffered_bytes = 0

    def _read_back(self, at: int, blocks: int) -> Iterator[PendingEvent]:
        for _ in range(blocks):
            self._scratch.seek(at)
            size = int.from_bytes(self._scratch.read(8), "little")
            at += 8 + size
            yield from marshal.loads(self._scratch.read(size))

    def _encoded(self, line: XLineWriter, heads: Sequence[bytes], origin: int) -> Iterator[bytes]:
        line.events.sort()
        runs = [self._read_back(*run) for run in line.spilled]
        events = heapq.merge(line.events, *runs) if runs else iter(line.events)
        while some := list(itertools.islice(events, _EVENTS_PER_WRITE)):
            yield _encode_events(some, heads, origin)


def _encode_events(events: Iterable[PendingEvent], heads: Sequence[bytes], origin: int) -> bytes:
    """Encodes events with their times in picoseconds.

    A call of ``varint`` for each time would take a fifth of a conversion. The low bits come from tables
    instead, which pads a small number with zeros, as the format allows.
    """
    more, last, join = CONTINUED_14_BITS, UP_TO_14_BITS, b"".join
    encoded = [
        join(
            (
                heads[event_type],
                more[(offset := (start - origin) * 1000) & 0x3FFF],
                more[offset >> 14 & 0x3FFF],
                last[offset >> 28] if offset < 1 << 42 else varint(offset >> 28),
                b"\x18",
                more[(duration := negated * -1000) & 0x3FFF],
                last[duration >> 14] if duration < 1 << 28 else varint(duration >> 14),
                stats,
            )
        )
        for start, negated, event_type, stats in events
    ]
    pieces = encoded * 2
    pieces[::2], pieces[1::2] = map(_EVENT_TAGS.__getitem__, map(len, encoded)), encoded
    return join(pieces)


@contextlib.contextmanager
def _message(file: IO[bytes], field: int) -> Iterator[None]:
    """Wraps what the block writes in a message, whose length is filled in afterwards."""
    file.write(varint(field << 3 | 2) + padded_varint(0))
    start = file.tell()
    yield
    end = file.tell()
    if end > _LARGEST_MESSAGE:
        raise TraceError("it holds more than XProf can open (2 GB)")
    file.seek(start - len(padded_varint(0)))
    file.write(padded_varint(end - start))
    file.seek(end)
