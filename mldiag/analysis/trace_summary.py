"""Works out a trace's summary. docs/summaries.md says how each figure is derived."""

from __future__ import annotations

import heapq
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mldiag.analysis.conversion import STEP_NAME
from mldiag.analysis.operations import Work
from mldiag.analysis.timeline import Step, Timeline, Track, read_timeline
from mldiag.model.trace_summary import Kind, Operation, TraceSummary

_OPERATIONS_KEPT = 50
# A moment counts for the first of these that goes on in it: a wait that computing hides costs nothing.
_PRECEDENCE: tuple[Kind, ...] = ("compute", "communication", "input")
# What runs inside one of these, such as the stacking of a batch, is a part of it.
_OPAQUE = ("input", "communication")


def summarize(xplane: Path, host: str, rank: int) -> TraceSummary:
    """Raises TraceError or OSError."""
    timeline = read_timeline(xplane)
    steps = _whole_steps(timeline.steps)
    window = _window(timeline, steps)
    threads = [_Tally(window).of(thread) for thread in timeline.threads]
    threads.append(_Tally(window).of_continuations(timeline.continuations))
    devices = [[_Tally(window).of(stream) for stream in streams] for streams in timeline.devices]
    listed = [stream for streams in devices for stream in streams] or threads
    if not any(tally.self_times for tally in listed):
        listed = [_Tally(window).of(track) for track in _frames_of_the_loop(timeline, steps)]
    times = _breakdown(threads, devices)
    duration = (window[1] - window[0]) / 1e9
    return TraceSummary(
        host=host,
        rank=rank,
        device=timeline.device,
        duration=duration,
        steps=len(steps),
        step_time=duration / len(steps) if steps else None,
        input_time=times.get("input"),
        compute_time=times.get("compute"),
        communication_time=times.get("communication"),
        operations=_costliest(listed),
    )


def _whole_steps(marks: Sequence[Step]) -> list[Step]:
    """Each step once, though both mldiag and the script may have marked it."""
    counts = Counter((mark.name, mark.thread) for mark in marks)
    chosen = max(counts, key=lambda key: (key[0] == STEP_NAME, counts[key]), default=None)
    steps: list[Step] = []
    for mark in sorted(marks, key=lambda mark: (mark.start, -mark.end)):
        if (mark.name, mark.thread) == chosen and (not steps or mark.start >= steps[-1].end):
            steps.append(mark)
    return steps


def _window(timeline: Timeline, steps: Sequence[Step]) -> tuple[int, int]:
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


def _frames_of_the_loop(timeline: Timeline, steps: Sequence[Step]) -> list[Track]:
    """Other threads mostly wait, and would fill the list."""
    loop = steps[0].thread.name if steps else None
    return [track for track in timeline.frames if track.name == loop] or timeline.frames


class _Tally:
    """What one track did inside a window."""

    def __init__(self, window: tuple[int, int]) -> None:
        self._window = window
        self.self_times: Counter[Work] = Counter()
        self.counts: Counter[Work] = Counter()
        self._busy: dict[Kind, array[int]] = {}  # starts and ends by turns, in order

    def of(self, track: Track) -> _Tally:
        first, last = self._window
        open_spans: list[tuple[int, Work, Kind]] = []  # the innermost last, each with what it counts as
        now = first
        for start, end, work in track.spans():
            if start >= last or end <= first:
                continue
            start, end = max(start, first), min(end, last)
            now = self._close(open_spans, now, start)
            parent = None
            if open_spans:
                parent_end, parent, kind = open_spans[-1]
                if parent.kind in _OPAQUE and end <= parent_end:
                    continue
                self._spend(now, start, parent, kind)
                if work.kind == "communication":  # the caller of a collective goes on to wait for it
                    open_spans[-1] = (parent_end, parent, work.kind)
            self.counts[work] += work != parent or work.kind == "python"  # TensorFlow marks some twice
            open_spans.append((end, work, work.kind))
            now = start
        self._close(open_spans, now, last)
        return self

    def of_continuations(self, spans: Iterable[tuple[int, int, Work]]) -> _Tally:
        for start, end, work in sorted(spans):
            self._spend(max(start, self._window[0]), min(end, self._window[1]), work, work.kind)
        return self

    def busy(self, kind: Kind) -> Iterator[tuple[int, int]]:
        times = iter(self._busy.get(kind, ()))
        return zip(times, times, strict=True)

    def did(self, kind: Kind) -> bool:
        return kind in self._busy

    def _close(self, open_spans: list[tuple[int, Work, Kind]], now: int, until: int) -> int:
        while open_spans and open_spans[-1][0] <= until:
            end, work, kind = open_spans.pop()
            self._spend(now, end, work, kind)
            now = max(now, end)
        return now

    def _spend(self, start: int, end: int, work: Work, kind: Kind) -> None:
        if end > start:
            self.self_times[work] += end - start
            busy = self._busy.get(kind)
            if busy is None:
                self._busy[kind] = array("q", (start, end))
            elif start > busy[-1]:
                busy.extend((start, end))
            elif end > busy[-1]:
                busy[-1] = end


def _breakdown(threads: list[_Tally], devices: list[list[_Tally]]) -> dict[Kind, float]:
    """Seconds of each kind that occurs, as the mean of the devices."""
    times: dict[Kind, float] = {}
    for streams in devices or [[]]:
        sources: list[tuple[_Tally, Kind]] = []
        before = 0
        for kind in _PRECEDENCE:
            # Beside a device, the host's operations only launch the work.
            tallies = streams if devices and kind == "compute" else streams + threads
            if found := [(tally, kind) for tally in tallies if tally.did(kind)]:
                sources += found
                covered = _covered(tally.busy(each) for tally, each in sources)
                times[kind] = times.get(kind, 0.0) + (covered - before) / 1e9 / max(1, len(devices))
                before = covered
    return times


def _covered(tracks: Iterable[Iterator[tuple[int, int]]]) -> int:
    """The length of the union of spans, which each track gives in order."""
    total, reached = 0, None
    for start, end in heapq.merge(*tracks):
        if reached is None or start > reached:
            total, reached = total + end - start, end
        elif end > reached:
            total, reached = total + end - reached, end
    return total


def _costliest(tallies: Iterable[_Tally]) -> list[Operation]:
    self_times: Counter[Work] = Counter()
    counts: Counter[Work] = Counter()
    for tally in tallies:
        self_times.update(tally.self_times)
        counts.update(tally.counts)
    total = sum(self_times.values())
    return [
        Operation(work.name, work.kind, time / 1e9, time / total, counts[work])
        for work, time in self_times.most_common(_OPERATIONS_KEPT)
    ]
