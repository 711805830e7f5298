"""Finds a trace's whole steps, and the time that they cover on the host and on its devices."""

from __future__ import annotations

import bisect
import itertools
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.analysis.traces.conversion import STEP_NAME
from mldiag.analysis.traces.spans import Spans
from mldiag.analysis.traces.timeline import Intervals, StepMark, Timeline

_NO_END = sys.maxsize - 1


@dataclass(frozen=True)
class StepWindows:
    """The time that a summary covers."""

    steps: Sequence[StepMark]
    moments: Spans
    phases: Spans  # the evaluations and checkpoints, which are left out
    # The trace lacks the first step's wait for its batch if that falls between the marks. These moments of a
    # later wait stand in for it, and so count twice.
    repeated: Spans

    def seconds(self, spans: Spans) -> float:
        """Returns how much of the steps' time some of ``moments`` stand for."""
        return (spans.length + (spans & self.repeated).length) / 1e9


def step_windows(timeline: Timeline) -> StepWindows:
    steps = _whole_steps(timeline.steps)
    if not steps:
        return StepWindows(steps, Spans.of([_whole_trace(timeline)]), Spans(), Spans())
    phases = Spans.of(_phases(timeline.phase_edges, steps))
    first, last = _first_moment(timeline, steps), _last_moment(timeline, steps)
    moments = Spans.of([(first, last)]) - phases
    gaps = [Spans.of([(one.end, after.start)]) - phases for one, after in itertools.pairwise(steps)]
    repeated = Spans()
    if len(gaps) > 1 and (
        gap := min(gaps, key=lambda each: each.length)
    ):  # a single gap may be an evaluation
        # The work that goes on after the last mark has already made up for as much of the gap.
        repeated = gap & Spans.of([(gap.edges[0] + last - steps[-1].end, last)]) & moments
    return StepWindows(steps, moments, phases, repeated)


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


def _phases(edges: Sequence[tuple[int, bool]], steps: Sequence[StepMark]) -> list[tuple[int, int]]:
    """Returns the evaluations and checkpoints among the steps, in order, except those around a whole step."""
    phases: list[tuple[int, int]] = []
    begun: list[int] = []
    for at, begins in sorted(edges) if steps else ():
        if begins:
            begun.append(at)
        elif begun:
            phases.append((begun.pop(), at))
    phases += [(at, _NO_END) for at in begun]
    starts = [step.start for step in steps]

    def holds_a_step(start: int, end: int) -> bool:
        following = bisect.bisect_left(starts, start)
        return following < len(steps) and steps[following].end <= end

    return sorted(phase for phase in phases if not holds_a_step(*phase))


def _whole_trace(timeline: Timeline) -> tuple[int, int]:
    bounds = [stream.bounds() for stream in timeline.streams]
    if not bounds:
        bounds = [span[:2] for span in timeline.continuations] + (
            [timeline.bounds] if timeline.bounds else []
        )
        if not any(thread.operations for thread in timeline.threads):
            bounds += [thread.frames.bounds() for thread in timeline.threads if thread.frames]
    return min((start for start, _ in bounds), default=0), max((end for _, end in bounds), default=0)


def _first_moment(timeline: Timeline, steps: Sequence[StepMark]) -> int:
    """Returns when the first step begins. A GPU that lags behind the host begins it later."""
    start = steps[0].start
    own = min((key for key, at in timeline.launches.items() if key is not None and at >= start), default=None)
    if own is None:
        return start
    earlier_end, own_start = start, None
    for stream in timeline.streams:
        for key, begins, ends, work in zip(
            stream.correlations, stream.starts, stream.ends, stream.work, strict=True
        ):
            if key is not None and key < own:  # launches are numbered in order
                earlier_end = max(earlier_end, ends)
            elif (own_start is None or begins < own_start) and work.kind != "copy":
                own_start = begins
    return start if own_start is None else max(start, min(earlier_end, own_start))


def _last_moment(timeline: Timeline, steps: Sequence[StepMark]) -> int:
    """Returns when the last step ends. In an asynchronous loop, its work outlasts its mark."""
    last = steps[-1]
    if (last.thread.last_dispatch or 0) > last.end:  # a further step was begun
        launches = timeline.launches
        ends = [
            end
            for stream in timeline.streams
            for key, end in zip(stream.correlations, stream.ends, strict=True)
            if launches.get(key, _NO_END) <= last.end
        ]
    else:
        tracks: list[Intervals] = [*(thread.operations for thread in timeline.threads), *timeline.streams]
        ends = [max(track.ends) for track in tracks if track] + [end for _, end, _ in timeline.continuations]
    return max([last.end, *ends])
