"""What a summary needs of a trace: its steps, and the work on each thread and stream, in nanoseconds."""

from __future__ import annotations

import itertools
import operator
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mldiag.analysis.traces.operations import Work
from mldiag.analysis.traces.spans import Spans


class Intervals:
    """Starts and ends, in any order."""

    def __init__(self) -> None:
        self.starts, self.ends = array("q"), array("q")

    def __len__(self) -> int:
        return len(self.starts)

    def add(self, start: int, end: int) -> None:
        self.starts.append(start)
        self.ends.append(end)

    def covered(self, chosen: Iterable[object] | None = None) -> Spans:
        """Returns the moments in any interval, or in any for which ``chosen`` has a true value."""
        if chosen is None:
            return Spans.covering(self.starts, self.ends)
        marks = bytes(map(bool, chosen))
        return Spans.covering(*(array("q", itertools.compress(at, marks)) for at in (self.starts, self.ends)))

    def bounds(self) -> tuple[int, int]:
        return min(self.starts), max(self.ends)


class Track(Intervals):
    """The operations or Python frames of one thread or stream."""

    def __init__(self) -> None:
        super().__init__()
        self.work: list[Work] = []

    def add_work(self, start: int, end: int, work: Work) -> None:
        self.add(start, end)
        self.work.append(work)

    def extend(self, starts: list[int], ends: list[int], work: Iterable[Work]) -> None:
        self.starts.fromlist(starts)
        self.ends.fromlist(ends)
        self.work += work

    def of_kind(self, kind: str) -> Spans:
        """Returns the moments in which work of this kind runs."""
        chosen = {work for work in set(self.work) if work.kind == kind}
        return self.covered(map(chosen.__contains__, self.work)) if chosen else Spans()

    def spans(self) -> Iterator[tuple[int, int, Work]]:
        """Returns the spans by start, with a parent before its children."""
        starts, ends = self.starts, self.ends
        suspects = itertools.compress(itertools.count(), map(operator.ge, starts, starts[1:]))
        if not any(starts[at] > starts[at + 1] or ends[at] < ends[at + 1] for at in suspects):
            return zip(starts, ends, self.work, strict=True)
        order = sorted(range(len(starts)), key=ends.__getitem__, reverse=True)
        order.sort(key=starts.__getitem__)
        return zip(*(map(each.__getitem__, order) for each in (starts, ends, self.work)), strict=True)


class Stream(Track):
    """The work of one of a device's streams."""

    def __init__(self) -> None:
        super().__init__()
        self.correlations: list[int | None] = []  # the keys of their launches in ``Timeline.launches``
        self.copied_bytes: dict[int, int] = {}  # by the place of a copy to or from the host


class Thread:
    """What one thread of the host did."""

    def __init__(self) -> None:
        self.operations, self.frames = Track(), Track()
        self.last_dispatch: int | None = None


class StepMark(NamedTuple):
    """An annotation that marks a training step."""

    start: int
    end: int
    name: str
    thread: Thread
    number: object


@dataclass
class Timeline:
    """The steps and the work in one trace."""

    framework: str | None = None
    steps: list[StepMark] = field(default_factory=list)
    phase_edges: list[tuple[int, bool]] = field(default_factory=list)  # (time, whether it begins)
    threads: list[Thread] = field(default_factory=list)
    # What the host was doing, by the ``activity`` of ``operations.Role``.
    activities: defaultdict[str, Intervals] = field(default_factory=lambda: defaultdict(Intervals))
    # XLA's operations on a CPU return early, and end on whichever thread finishes their last piece.
    continuations: list[tuple[int, int, Work]] = field(default_factory=list)
    launches: dict[int | None, int] = field(default_factory=dict)  # when the host started a device's work
    device: str = "cpu"
    device_name: str | None = None
    compute_capability: int | None = None  # a GPU's major version
    streams: list[Stream] = field(default_factory=list)  # of all the devices
    bounds: tuple[int, int] | None = None  # the first and last time that the host recorded, outside frames
    _during: dict[str, Spans] = field(default_factory=dict)

    def note_times(self, start: int, end: int) -> None:
        first, last = self.bounds or (start, end)
        self.bounds = min(first, start), max(last, end)

    def during(self, activity: str) -> Spans:
        """Returns the moments of an activity, once the trace has been read."""
        if activity not in self._during:
            self._during[activity] = self.activities[activity].covered()
        return self._during[activity]
