"""Computes a trace's summary: its step time, how that time divides, and the costliest operations."""

from __future__ import annotations

import contextlib
import gc
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from mldiag.analysis.traces.chrome_timeline import ChromeTimelineReader
from mldiag.analysis.traces.chrome_trace import open_chrome_trace
from mldiag.analysis.traces.conversion import convert
from mldiag.analysis.traces.device_work import device_idle, device_work
from mldiag.analysis.traces.division import Division
from mldiag.analysis.traces.operations import Work
from mldiag.analysis.traces.self_times import SelfTimes
from mldiag.analysis.traces.spans import Spans
from mldiag.analysis.traces.step_windows import StepWindows, step_windows
from mldiag.analysis.traces.timeline import Timeline, Track
from mldiag.analysis.traces.xplane_timeline import read_timeline
from mldiag.model.step_parts import COMMUNICATION, INPUT
from mldiag.model.trace_summary import Kind, Operation, TraceSummary

_OPERATIONS_KEPT = 50
_PRECEDENCE: tuple[Kind, ...] = ("compute", "communication", "copy", "input", "python")


def summarize(xplane: Path, host: str, rank: int) -> TraceSummary:
    """Summarises one rank's trace in XProf's format. Raises TraceError or OSError, as do the next two."""
    return summarize_timeline(read_timeline(xplane), host, rank)


def summarize_chrome_trace(source: Path, host: str, rank: int) -> TraceSummary:
    with open_chrome_trace(source) as trace:
        return summarize_timeline(ChromeTimelineReader().read(trace), host, rank)


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The parsed events have no cycles, and searching them for any takes a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def convert_and_summarize(source: Path, xplane: Path, stem: str, host: str, rank: int) -> TraceSummary:
    """Converts a Chrome trace for XProf and summarises it, in one pass over the file."""
    reader = ChromeTimelineReader()
    trace = convert(source, xplane, stem, reader.add)
    return summarize_timeline(reader.finish(trace), host, rank)


def summarize_timeline(timeline: Timeline, host: str, rank: int) -> TraceSummary:
    windows = step_windows(timeline)
    tracks = _measure(timeline, windows)
    has_operations = bool(timeline.streams) or any(track.times for track in tracks)
    if not has_operations:
        tracks = [SelfTimes(windows.moments).add_track(each) for each in _frames(timeline, windows)]
    busy = {kind: Spans.union(track.busy(kind) for track in tracks) for kind in _PRECEDENCE}
    division = Division(timeline, windows, busy) if has_operations and windows.moments else None
    times: Counter[Work] = Counter()
    counts: Counter[Work] = Counter()
    for track in tracks:
        times.update(track.times)
        counts.update(track.counts)
    total, steps = windows.seconds(windows.moments), len(windows.steps)
    weights = _weights(times, busy, windows)
    idle = device_idle(timeline, windows)
    work = None
    if division and timeline.streams:
        work = device_work(timeline, windows, division, times, counts, weights.get("compute", 0.0))
    return TraceSummary(
        host=host,
        rank=rank,
        device=timeline.device,
        duration=windows.moments.length / 1e9,
        steps=steps,
        step_time=total / steps if steps else None,
        input_time=division.seconds(INPUT) if division else None,
        compute_time=busy["compute"].length / 1e9 if busy["compute"] else None,
        communication_time=division.seconds(COMMUNICATION) if division else None,
        operations=_costliest(times, counts, weights),
        time=division.rank_time(rank, idle) if division else None,
        operation_time=times.total() / 1e9,
        device_work=work,
    )


def _weights(times: Counter[Work], busy: Mapping[Kind, Spans], windows: StepWindows) -> dict[Kind, float]:
    """Returns, for each kind of work, the share of a step that a nanosecond of its self time stands for.

    Operations that run side by side share the time that they cover, and what is hidden costs nothing.
    """
    totals: Counter[Kind] = Counter()
    for work, time in times.items():
        totals[work.kind] += time
    weights, taken = {}, Spans()
    for kind in _PRECEDENCE:
        if totals[kind]:
            weights[kind] = (
                windows.seconds(busy[kind] - taken) / windows.seconds(windows.moments) / totals[kind]
            )
            taken |= busy[kind]
    return weights


def _measure(timeline: Timeline, windows: StepWindows) -> list[SelfTimes]:
    """Measures the devices' work if there is any, since the host's operations then only launch it."""
    if timeline.streams:
        return [SelfTimes(windows.moments).add_track(stream) for stream in timeline.streams]
    threads = [SelfTimes(windows.moments).add_track(thread.operations) for thread in timeline.threads]
    return [*threads, SelfTimes(windows.moments).add_continuations(timeline.continuations)]


def _frames(timeline: Timeline, windows: StepWindows) -> list[Track]:
    """Returns the Python frames of the loop's thread. Other threads mostly wait, and would fill the list."""
    if windows.steps and windows.steps[0].thread.frames:
        return [windows.steps[0].thread.frames]
    return [thread.frames for thread in timeline.threads]


def _costliest(times: Counter[Work], counts: Counter[Work], weights: Mapping[Kind, float]) -> list[Operation]:
    named: dict[tuple[str, Kind], tuple[int, int]] = {}
    for work, time in (+times).items():
        before, count = named.get((work.name, work.kind), (0, 0))
        named[work.name, work.kind] = before + time, count + counts[work]
    operations = [
        Operation(name, kind, time / 1e9, time * weights[kind], count)
        for (name, kind), (time, count) in named.items()
    ]
    return sorted(operations, key=lambda each: (-each.share, -each.self_time, each.name))[:_OPERATIONS_KEPT]
