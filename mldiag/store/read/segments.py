"""Cuts columns into segments whose steps never decrease, and merges host and device step times."""

from __future__ import annotations

import bisect
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mldiag.store.read.columns import Column
from mldiag.store.read.corrections import within_64_bits
from mldiag.store.series import Arrays


class Segment(NamedTuple):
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

    def split(self, position: int) -> tuple[Segment, Segment]:
        """Returns the points before a position, and the rest."""
        step = position - self.offset - self.shift
        row = bisect.bisect_left(self.column.steps, step, self.start, self.stop)
        return self._replace(stop=row), self._replace(start=row)


class Stretch(NamedTuple):
    """The points between two decreases of the step. For step time it has segments of two columns."""

    segments: list[Segment]
    first_step: int
    last_step: int
    stride: int  # between its last two steps, or 0 if it has one point


def segments_of(column: Column) -> list[Segment]:
    edges = [0, *column.breaks(), len(column)] if column else []
    return [Segment(column, start, stop) for start, stop in itertools.pairwise(edges)]


def stretch_of(segment: Segment) -> Stretch:
    steps, last = segment.column.steps, segment.stop - 1
    stride = steps[last] - steps[last - 1] if segment.size > 1 else 0
    return Stretch([segment], segment.first_step, segment.last_step, stride)


def joined(segments: Sequence[Segment], by_position: bool = False) -> Arrays:
    """Concatenates the segments' points. The result may share its arrays with a column."""
    if len(segments) == 1 and segments[0].is_whole_column:
        return segments[0].column.points
    points = Arrays(array("q"), array("d"), array("d"))
    for segment in segments:
        points.steps.extend(segment.positions if by_position else segment.steps)
        points.times.extend(segment.times)
        points.values.extend(segment.values)
    return points


def step_time_stretches(host: Column, device: Column) -> list[Stretch]:
    """Merges step times. A device time is the mean since the previous one, and replaces the host's times.

    Across a long gap the host's times stay, because that is a rare evaluation and not the loop's own logging.
    """
    if not (host and device):
        return list(map(stretch_of, segments_of(host or device)))
    hosts, stretches, start = segments_of(host), [], 0
    cuts, breaks = sorted([*device.breaks(), *device.gaps()]), set(device.breaks())
    for number, segment in enumerate(hosts):
        stop = len(device)
        if number + 1 < len(hosts):
            rows = range(len(device))
            stop = bisect.bisect_right(rows, number, start, key=lambda row: _nearest(hosts, device, row))
        inner = cuts[bisect.bisect_right(cuts, start) : bisect.bisect_left(cuts, stop)]
        spans = [Segment(device, *rows) for rows in itertools.pairwise([start, *inner, stop]) if stop > start]
        # If only the device's steps go back, the host timed none of them, so they form their own stretch.
        apart = next((at for at, span in enumerate(spans) if at and span.start in breaks), len(spans))
        stretches.append(stretch_of(segment)._replace(segments=list(_covered(segment, spans[:apart]))))
        stretches += map(stretch_of, spans[apart:])
        start = stop
    return stretches


def _nearest(hosts: Sequence[Segment], device: Column, row: int) -> int:
    """Returns the index of the host's segment that ran a device time's step closest to that time."""
    step, time = device.steps[row], device.times[row]
    steps, times = hosts[0].column.steps, hosts[0].column.times
    current = bisect.bisect_right(hosts, time, key=lambda segment: times[segment.start]) - 1

    def distance(number: int) -> tuple[bool, float]:
        segment = hosts[number]
        at = min(bisect.bisect_left(steps, step, segment.start, segment.stop), segment.stop - 1)
        # The host may have left the step at either end of its segment untimed.
        return not segment.first_step - 1 <= step <= segment.last_step + 1, abs(times[at] - time)

    return min(range(max(current - 1, 0), min(current + 2, len(hosts))), key=distance)


def _covered(host: Segment, spans: Iterable[Segment]) -> Iterator[Segment]:
    """Yields the device's spans, and between them the host's points that they do not cover."""
    for span in spans:
        before, host = host.split(span.first_step)[0], host.split(span.last_step + 1)[1]
        if before.size:
            yield before
        yield span
    if host.size:
        yield host
