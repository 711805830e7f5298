"""Cuts an attempt's columns into pieces whose steps never decrease, and merges host and device step times."""

from __future__ import annotations

import bisect
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mldiag.store.read.columns import Column
from mldiag.store.read.corrections import within_64_bits
from mldiag.store.series import Arrays


class Piece(NamedTuple):
    """A view of consecutive rows of a column. It is never empty, unless it comes from ``split``."""

    column: Column
    start: int
    stop: int
    shift: int = 0  # added to the stored steps, for points that belong at a later step
    offset: int = 0  # added to the steps, to give positions
    attempt: int = 1  # the attempt's number

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def is_whole_column(self) -> bool:
        """Whether it is the entire column, unshifted, as it is for most series."""
        return self.size == len(self.column) and not (self.shift or self.offset)

    @property
    def first_step(self) -> int:
        return self.column.steps[self.start] + self.shift

    @property
    def last_step(self) -> int:
        return self.column.steps[self.stop - 1] + self.shift

    @property
    def first_position(self) -> int:
        return self.first_step + self.offset

    @property
    def last_position(self) -> int:
        return self.last_step + self.offset

    @property
    def steps(self) -> array[int]:
        return self._steps_plus(self.shift)

    @property
    def positions(self) -> array[int]:
        return self._steps_plus(self.shift + self.offset)

    @property
    def times(self) -> array[float]:
        return self.column.times[self.start : self.stop]

    @property
    def values(self) -> array[float]:
        return self.column.values[self.start : self.stop]

    def _steps_plus(self, added: int) -> array[int]:
        steps = self.column.steps[self.start : self.stop]
        if not added:
            return steps
        try:
            return array("q", map(added.__add__, steps))
        except OverflowError:
            return array("q", (within_64_bits(step + added) for step in steps))

    def split(self, position: int) -> tuple[Piece, Piece]:
        """Returns the points before a position, and the rest."""
        step = position - self.offset - self.shift
        row = bisect.bisect_left(self.column.steps, step, self.start, self.stop)
        return self._replace(stop=row), self._replace(start=row)


class Stretch(NamedTuple):
    """The points between two decreases of the step. For step time it has pieces of two columns."""

    pieces: list[Piece]
    first_step: int
    last_step: int
    stride: int  # between its last two steps, or 0 if it has one point


def pieces_of(column: Column) -> list[Piece]:
    edges = [0, *column.breaks(), len(column)] if column else []
    return [Piece(column, start, stop) for start, stop in itertools.pairwise(edges)]


def stretch_of(piece: Piece) -> Stretch:
    steps, last = piece.column.steps, piece.stop - 1
    stride = steps[last] - steps[last - 1] if piece.size > 1 else 0
    return Stretch([piece], piece.first_step, piece.last_step, stride)


def joined(pieces: Sequence[Piece], by_position: bool = False) -> Arrays:
    """Concatenates the pieces' points. The result may share its arrays with a column."""
    if len(pieces) == 1 and pieces[0].is_whole_column:
        return pieces[0].column.points
    points = Arrays(array("q"), array("d"), array("d"))
    for piece in pieces:
        points.steps.extend(piece.positions if by_position else piece.steps)
        points.times.extend(piece.times)
        points.values.extend(piece.values)
    return points


def step_time_stretches(host: Column, device: Column) -> list[Stretch]:
    """Merges step times. A device time is the mean since the previous one, and replaces the host's times.

    Across a long gap the host's times stay, because that is a rare evaluation and not the loop's own logging.
    """
    if not (host and device):
        return list(map(stretch_of, pieces_of(host or device)))
    hosts, stretches, start = pieces_of(host), [], 0
    cuts, breaks = sorted([*device.breaks(), *device.gaps()]), set(device.breaks())
    for number, piece in enumerate(hosts):
        stop = len(device)
        if number + 1 < len(hosts):
            rows = range(len(device))
            stop = bisect.bisect_right(rows, number, start, key=lambda row: _nearest(hosts, device, row))
        inner = cuts[bisect.bisect_right(cuts, start) : bisect.bisect_left(cuts, stop)]
        spans = [Piece(device, *rows) for rows in itertools.pairwise([start, *inner, stop]) if stop > start]
        # If only the device's steps go back, the host timed none of them, so they form their own stretch.
        apart = next((at for at, span in enumerate(spans) if at and span.start in breaks), len(spans))
        stretches.append(stretch_of(piece)._replace(pieces=list(_covered(piece, spans[:apart]))))
        stretches += map(stretch_of, spans[apart:])
        start = stop
    return stretches


def _nearest(hosts: Sequence[Piece], device: Column, row: int) -> int:
    """Returns the index of the host's piece that ran a device time's step closest to that time."""
    step, time = device.steps[row], device.times[row]
    steps, times = hosts[0].column.steps, hosts[0].column.times
    current = bisect.bisect_right(hosts, time, key=lambda piece: times[piece.start]) - 1

    def distance(number: int) -> tuple[bool, float]:
        piece = hosts[number]
        at = min(bisect.bisect_left(steps, step, piece.start, piece.stop), piece.stop - 1)
        # The host may have left the step at either end of its piece untimed.
        return not piece.first_step - 1 <= step <= piece.last_step + 1, abs(times[at] - time)

    return min(range(max(current - 1, 0), min(current + 2, len(hosts))), key=distance)


def _covered(host: Piece, spans: Iterable[Piece]) -> Iterator[Piece]:
    """Yields the device's spans, and between them the host's points that they do not cover."""
    for span in spans:
        before, host = host.split(span.first_step)[0], host.split(span.last_step + 1)[1]
        if before.size:
            yield before
        yield span
    if host.size:
        yield host
