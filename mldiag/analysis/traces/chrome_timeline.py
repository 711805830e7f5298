"""Builds a timeline from PyTorch's Chrome trace."""

from __future__ import annotations

import itertools
from collections import defaultdict

from mldiag.analysis.traces import operations
from mldiag.analysis.traces.chrome_spans import (
    FRAME,
    GPU_OVERLAYS,
    GPU_WORK,
    OPERATION,
    ChromeSpans,
    SpanGroup,
    gpu_properties,
    step_number,
)
from mldiag.analysis.traces.chrome_trace import ChromeTrace
from mldiag.analysis.traces.conversion import STEP_NAME
from mldiag.analysis.traces.memo import Memo
from mldiag.analysis.traces.operations import Role, Work
from mldiag.analysis.traces.python_frames import SHORTEST_LIBRARY_FRAME
from mldiag.analysis.traces.timeline import StepMark, Stream, Thread, Timeline
from mldiag.probe.capture.phase_marks import PHASE_BEGINS, PHASE_ENDS


class ChromeTimelineReader:
    """Collects one trace's groups of spans."""

    def __init__(self) -> None:
        self._timeline = Timeline()
        self._threads: defaultdict[tuple[object, object], Thread] = defaultdict(Thread)
        self._streams: defaultdict[tuple[object, object], Stream] = defaultdict(Stream)
        self._roles: Memo[str, Memo[str, Role]] = Memo(
            lambda category: Memo(lambda name: operations.on_host(name, category))
        )
        self._frames = Memo(operations.of_frame)
        self._kernels: Memo[tuple[str, str | None], Work] = Memo(lambda key: operations.of_kernel(*key))

    def read(self, trace: ChromeTrace) -> Timeline:
        """Reads the whole trace. Raises TraceError or OSError."""
        for groups, _ in ChromeSpans(trace).blocks():
            for group in groups:
                self.add(group)
        return self.finish(trace)

    def add(self, group: SpanGroup) -> None:
        if group.category in GPU_WORK:
            self._add_to_stream(self._streams[group.process, group.thread], group)
        elif group.category == FRAME:
            self._add_frames(self._threads[group.process, group.thread], group)
        elif group.category not in GPU_OVERLAYS:
            self._add_to_thread(self._threads[group.process, group.thread], group)

    def finish(self, trace: ChromeTrace) -> Timeline:
        timeline = self._timeline
        timeline.threads, timeline.streams = list(self._threads.values()), list(self._streams.values())
        timeline.launches.pop(None, None)
        if self._streams:
            gpu = gpu_properties(trace, next(iter(self._streams))[0])
            timeline.device, timeline.framework = "gpu", "torch"
            timeline.device_name = name if type(name := gpu.get("name")) is str else None
            timeline.compute_capability = major if type(major := gpu.get("computeMajor")) is int else None
        return timeline

    def _add_to_stream(self, stream: Stream, group: SpanGroup) -> None:
        work = list(map(self._kernels.__getitem__, zip(group.names, group.launchers, strict=True)))
        if group.category == "gpu_memcpy":
            for at, (each, arguments) in enumerate(zip(work, group.arguments, strict=True), len(stream)):
                if each.kind == "copy" and type(size := arguments.get("bytes")) is int and 0 <= size < 2**63:
                    stream.copied_bytes[at] = size
        stream.extend(group.starts, group.ends, work)
        stream.correlations += group.correlations

    def _add_frames(self, thread: Thread, group: SpanGroup) -> None:
        starts, ends, work = group.starts, group.ends, list(map(self._frames.__getitem__, group.names))
        if self._timeline.framework:  # so the frames only have to tell where the user's code was
            kept = [
                each.place or end - start >= SHORTEST_LIBRARY_FRAME
                for start, end, each in zip(starts, ends, work, strict=True)
            ]
            starts, ends = list(itertools.compress(starts, kept)), list(itertools.compress(ends, kept))
            work = list(itertools.compress(work, kept))
        thread.frames.extend(starts, ends, work)

    def _add_to_thread(self, thread: Thread, group: SpanGroup) -> None:
        timeline, names, starts, ends = self._timeline, group.names, group.starts, group.ends
        timeline.note_times(min(starts), max(ends))
        known = self._roles[group.category]
        roles = {name: known[name] for name in set(names)}
        if group.category == OPERATION:
            timeline.framework = "torch"
            thread.last_dispatch = max(thread.last_dispatch or 0, max(starts))
        if work := {name: role.work for name, role in roles.items() if role.work}:
            if len(work) == len(roles):
                thread.operations.extend(starts, ends, map(work.__getitem__, names))
            else:
                for at in _places(names, set(work)):
                    thread.operations.add_work(starts[at], ends[at], work[names[at]])
        for activity in {role.activity for role in roles.values() if role.activity}:
            wanted = {name for name, role in roles.items() if role.activity == activity}
            marks = None if len(wanted) == len(roles) else list(map(wanted.__contains__, names))
            intervals = timeline.activities[activity]
            intervals.starts.fromlist(list(itertools.compress(starts, marks)) if marks else starts)
            intervals.ends.fromlist(list(itertools.compress(ends, marks)) if marks else ends)
        if group.correlations:
            wanted = {name for name, role in roles.items() if role.launches}
            launches = zip(group.correlations, starts, strict=True)
            timeline.launches.update(itertools.compress(launches, map(wanted.__contains__, names)))
        for at in _places(names, {name for name, role in roles.items() if role.is_mark}):
            if names[at] in (PHASE_BEGINS, PHASE_ENDS):
                timeline.phase_edges.append((starts[at], names[at] == PHASE_BEGINS))
            else:
                timeline.steps.append(
                    StepMark(starts[at], ends[at], STEP_NAME, thread, step_number(names[at]))
                )


def _places(names: list[str], wanted: set[str]) -> list[int]:
    return list(itertools.compress(itertools.count(), map(wanted.__contains__, names))) if wanted else []
