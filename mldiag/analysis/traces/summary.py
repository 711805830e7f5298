"""Computes a trace's summary: its step time, how that time divides, and the costliest operations."""

from __future__ import annotations

import bisect
import heapq
import itertools
import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mldiag.analysis.traces.conversion import STEP_NAME
from mldiag.analysis.traces.operations import Work
from mldiag.analysis.traces.timeline import StepMark, Timeline, Track, read_timeline
from mldiag.model.trace_summary import Kind, Operation, TraceSummary

_OPERATIONS_KEPT = 50
# A moment counts for the first of these kinds that is active: a wait hidden by compute costs nothing.
_PRECEDENCE: tuple[Kind, ...] = ("compute", "communication", "input")
# Whatever runs inside one of these kinds, such as stacking a batch, counts as part of it.
_OPAQUE = ("input", "communication")

Span = tuple[int, int]


def summarize(xplane: Path, host: str, rank: int) -> TraceSummary:
    """Summarises one rank's trace in XProf's format. Raises TraceError or OSError."""
    timeline = read_timeline(xplane)
    steps = _whole_steps(timeline.steps)
    phases = _phases(timeline.phase_edges, steps)
    windows = _outside(phases, *_window(timeline, steps))

    def measure(tracks: Sequence[Track]) -> list[_TrackTimes]:
        return [_TrackTimes(windows).add_track(track) for track in tracks]

    threads = [*measure(timeline.threads), _TrackTimes(windows).add_continuations(timeline.continuations)]
    devices = list(map(measure, timeline.devices))
    listed = [stream for streams in devices for stream in streams] or threads
    if not any(track.self_times for track in listed):
        listed = measure(_frames_of_the_loop(timeline, steps))
    times = _breakdown(threads, devices)
    duration = _seconds(windows)
    return TraceSummary(
        host=host,
        rank=rank,
        device=timeline.device,
        duration=duration,
        steps=len(steps),
        step_time=(duration + _wait_before_a_step(steps, phases)) / len(steps) if steps else None,
        input_time=times.get("input"),
        compute_time=times.get("compute"),
        communication_time=times.get("communication"),
        operations=_costliest(listed),
    )


def _whole_steps(marks: Sequence[StepMark]) -> list[StepMark]:
    """Returns each step once, although both mldiag and the script may have marked it."""
    counts = Counter((mark.name, mark.thread) for mark in marks)
    chosen = max(counts, key=lambda key: (key[0] == STEP_NAME, counts[key]), default=None)
    steps: list[StepMark] = []
    for mark in sorted(marks, key=lambda mark: (mark.start, -mark.end)):
        if (mark.name, mark.thread) == chosen and (not steps or mark.start >= steps[-1].end):
            if steps and mark.number == steps[-1].number:  # each of its accumulated batches has a mark
                steps[-1] = steps[-1]._replace(end=mark.end)
            else:
                steps.append(mark)
    return steps


def _phases(edges: Sequence[tuple[int, bool]], steps: Sequence[StepMark]) -> list[Span]:
    """Returns the evaluations and checkpoints among the steps, in order, except those around a whole step."""
    phases: list[Span] = []
    begun: list[int] = []
    for at, begins in sorted(edges) if steps else ():
        if begins:
            begun.append(at)
        elif begun:
            phases.append((begun.pop(), at))
    phases += [(at, sys.maxsize) for at in begun]
    starts = [step.start for step in steps]

    def holds_a_step(start: int, end: int) -> bool:
        following = bisect.bisect_left(starts, start)
        return following < len(steps) and steps[following].end <= end

    return sorted(phase for phase in phases if not holds_a_step(*phase))


def _outside(phases: Sequence[Span], first: int, last: int) -> list[Span]:
    """Returns the parts of the time from ``first`` to ``last`` that are in no phase."""
    parts = []
    for start, end in phases:
        if start >= last:
            break
        parts.append((first, start))
        first = max(first, end)
    return [(start, end) for start, end in [*parts, (first, last)] if start < end]


def _seconds(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans) / 1e9


def _wait_before_a_step(steps: Sequence[StepMark], phases: Sequence[Span]) -> float:
    """Estimates the first step's wait for its batch, which a trace lacks if it falls between the marks."""
    gaps = [_seconds(_outside(phases, one.end, after.start)) for one, after in itertools.pairwise(steps)]
    return min(gaps) if len(gaps) > 1 else 0.0  # a single gap may be an evaluation


def _window(timeline: Timeline, steps: Sequence[StepMark]) -> tuple[int, int]:
    tracks = [*timeline.threads, *(stream for streams in timeline.devices for stream in streams)]
    bounds = [track.bounds() for track in tracks] + [span[:2] for span in timeline.continuations]
    if not steps:
        bounds += [timeline.bounds] if timeline.bounds else []
        return min((start for start, _ in bounds), default=0), max((end for _, end in bounds), default=0)
    last = steps[-1]
    if (last.thread.last_dispatch or 0) > last.end:  # a further step was begun
        return steps[0].start, last.end
    # In an asynchronous loop, the steps' work goes on after the host has left them.
    return steps[0].start, max([last.end, *(end for _, end in bounds)])


def _frames_of_the_loop(timeline: Timeline, steps: Sequence[StepMark]) -> list[Track]:
    """Returns the Python frames of the loop's thread. Other threads mostly wait, and would fill the list."""
    loop = steps[0].thread.name if steps else None
    return [track for track in timeline.frames if track.name == loop] or timeline.frames


class _TrackTimes:
    """Adds up one track's self times inside the windows, which must be in order and must not overlap."""

    def __init__(self, windows: Sequence[Span]) -> None:
        self._windows = windows
        self._ends = [end for _, end in windows]
        self.self_times: Counter[Work] = Counter()
        self.counts: Counter[Work] = Counter()
        self._busy: dict[Kind, array[int]] = {}  # alternating starts and ends, in order

    def add_track(self, track: Track) -> _TrackTimes:
        if not self._windows:
            return self
        first, last = self._windows[0][0], self._ends[-1]
        open_spans: list[tuple[int, Work, Kind]] = []  # the innermost last, each with what it counts as
        now = first
        for start, end, work in track.spans():
            if start >= last or end <= self._windows[bisect.bisect_right(self._ends, start)][0]:
                continue
            start, end = max(start, first), min(end, last)
            now = self._close(open_spans, now, start)
            parent = None
            if open_spans:
                parent_end, parent, kind = open_spans[-1]
                if parent.kind in _OPAQUE and end <= parent_end:
                    continue
                self._add_time(now, start, parent, kind)
                if work.kind == "communication":  # the caller of a collective goes on to wait for it
                    open_spans[-1] = (parent_end, parent, work.kind)
            self.counts[work] += work != parent or work.kind == "python"  # TensorFlow marks some twice
            open_spans.append((end, work, work.kind))
            now = start
        self._close(open_spans, now, last)
        return self

    def add_continuations(self, spans: Iterable[tuple[int, int, Work]]) -> _TrackTimes:
        for start, end, work in sorted(spans):
            self._add_time(start, end, work, work.kind)
        return self

    def busy(self, kind: Kind) -> Iterator[tuple[int, int]]:
        times = iter(self._busy.get(kind, ()))
        return zip(times, times, strict=True)

    def has(self, kind: Kind) -> bool:
        return kind in self._busy

    def _close(self, open_spans: list[tuple[int, Work, Kind]], now: int, until: int) -> int:
        while open_spans and open_spans[-1][0] <= until:
            end, work, kind = open_spans.pop()
            self._add_time(now, end, work, kind)
            now = max(now, end)
        return now

    def _add_time(self, start: int, end: int, work: Work, kind: Kind) -> None:
        at = bisect.bisect_right(self._ends, start)
        while start < end and at < len(self._ends):
            first, last = self._windows[at]
            self._add_time_in_window(
                start if start > first else first, end if end < last else last, work, kind
            )
            start, at = last, at + 1

    def _add_time_in_window(self, start: int, end: int, work: Work, kind: Kind) -> None:
        if end > start:
            self.self_times[work] += end - start
            busy = self._busy.get(kind)
            if busy is None:
                self._busy[kind] = array("q", (start, end))
            elif start > busy[-1]:
                busy.extend((start, end))
            elif end > busy[-1]:
                busy[-1] = end


def _breakdown(threads: list[_TrackTimes], devices: list[list[_TrackTimes]]) -> dict[Kind, float]:
    """Returns the seconds of each kind of work that occurs, averaged over the devices."""
    times: dict[Kind, float] = {}
    for streams in devices or [[]]:
        sources: list[tuple[_TrackTimes, Kind]] = []
        before = 0
        for kind in _PRECEDENCE:
            # If there is a device, the host's operations only launch the work.
            tracks = streams if devices and kind == "compute" else streams + threads
            if found := [(track, kind) for track in tracks if track.has(kind)]:
                sources += found
                covered = _covered(track.busy(each) for track, each in sources)
                times[kind] = times.get(kind, 0.0) + (covered - before) / 1e9 / max(1, len(devices))
                before = covered
    return times


def _covered(tracks: Iterable[Iterator[tuple[int, int]]]) -> int:
    """Returns the length of the union of all spans. Each track must give its spans in order."""
    total, reached = 0, None
    for start, end in heapq.merge(*tracks):
        if reached is None or start > reached:
            total, reached = total + end - start, end
        elif end > reached:
            total, reached = total + end - reached, end
    return total


def _costliest(tracks: Iterable[_TrackTimes]) -> list[Operation]:
    self_times: Counter[Work] = Counter()
    counts: Counter[Work] = Counter()
    for track in tracks:
        self_times.update(track.self_times)
        counts.update(track.counts)
    total = sum(self_times.values())
    return [
        Operation(work.name, work.kind, time / 1e9, time / total, counts[work])
        for work, time in self_times.most_common(_OPERATIONS_KEPT)
    ]
