"""Builds a timeline from a trace in XProf's format."""

from __future__ import annotations

import re
from pathlib import Path

from mldiag.analysis.traces import operations
from mldiag.analysis.traces.chrome_spans import FRAME, GPU_OVERLAYS, OPERATION
from mldiag.analysis.traces.conversion import CATEGORY_STAT, COUNTERS_LINE, FRAMES_LINE
from mldiag.analysis.traces.operations import Role, Work
from mldiag.analysis.traces.python_frames import SHORTEST_LIBRARY_FRAME
from mldiag.analysis.traces.timeline import StepMark, Stream, Thread, Timeline
from mldiag.analysis.traces.xplane import XLine, XPlane, open_planes
from mldiag.probe.capture.phase_marks import PHASE_BEGINS, PHASE_ENDS

_DEVICES = {"/device:GPU:": "gpu", "/device:TPU:": "tpu"}
_COPY_SIZE = re.compile(r"\b(?:size|num_bytes):(\d{1,18})")


def read_timeline(path: Path) -> Timeline:
    """Reads a trace in XProf's format. Raises TraceError or OSError."""
    timeline = Timeline()
    with open_planes(path) as planes:
        for plane in planes:
            device = next((kind for prefix, kind in _DEVICES.items() if plane.name.startswith(prefix)), None)
            if plane.name.startswith("/host:CPU"):
                reader = _HostReader(plane, timeline)
                # Converted frames come last, when it is known whether the trace has operations.
                for line in sorted(plane.lines(), key=lambda line: line.name.endswith(FRAMES_LINE)):
                    reader.read(line)
            elif device and "SparseCore" not in plane.name:
                read = _read_gpu if device == "gpu" else _read_tpu
                if streams := [stream for line in plane.lines() if (stream := read(plane, line))]:
                    timeline.streams += streams
                    _describe_device(timeline, device, plane)
    return timeline


def _describe_device(timeline: Timeline, device: str, plane: XPlane) -> None:
    stats = plane.own_stats()
    timeline.device = device
    timeline.device_name = name if type(name := stats.get("gpu_device_name")) is str else None
    timeline.compute_capability = major if type(major := stats.get("compute_cap_major")) is int else None


class _HostReader:
    """Adds the lines of the host's plane to a timeline."""

    def __init__(self, plane: XPlane, timeline: Timeline) -> None:
        self._plane, self._timeline = plane, timeline
        self._threads: dict[str, Thread] = {}
        self._types: dict[int, tuple[Role | None, str, bool]] = {}  # the role, the name, and if stats matter
        self._returned: dict[object, tuple[int, Work]] = {}
        self._ended: dict[object, int] = {}

    def read(self, line: XLine) -> None:
        if line.name == COUNTERS_LINE or operations.is_prefetch_thread(line.name):
            return
        timeline, thread = self._timeline, self._thread(line)
        shortest = SHORTEST_LIBRARY_FRAME if timeline.framework and line.name.endswith(FRAMES_LINE) else 0
        first, last = None, 0
        for number, start, end, at, stop in self._plane.events(line):
            role, name, needs_stats = self._types.get(number) or self._classify(number, at, stop)
            if role is None:
                continue
            work = role.work
            if work and work.kind == "python":
                if work.place or end - start >= shortest:
                    thread.frames.add_work(start, end, work)
                continue
            if first is None or start < first:
                first = start
            if end > last:
                last = end
            if role.dispatches:
                thread.last_dispatch = start
            if role.activity:
                timeline.activities[role.activity].add(start, end)
            if work:
                thread.operations.add_work(start, end, work)
            elif name in (PHASE_BEGINS, PHASE_ENDS):
                timeline.phase_edges.append((start, name == PHASE_BEGINS))
            elif needs_stats:
                self._add_by_stats(thread, name, start, end, at, stop)
        if first is not None:
            timeline.note_times(first, last)

    def _thread(self, line: XLine) -> Thread:
        name = line.name.removesuffix(FRAMES_LINE)
        if name == line.name or name not in self._threads:
            self._threads[name] = Thread()
            self._timeline.threads.append(self._threads[name])
        return self._threads[name]

    def _add_by_stats(self, thread: Thread, name: str, start: int, end: int, at: int, stop: int) -> None:
        stats = self._plane.stats(at, stop)
        if type(correlation := stats.get("correlation_id")) is int:
            self._timeline.launches[correlation] = start
        elif "hlo_op" in stats:
            work = operations.of_xla(str(stats["hlo_op"]), str(stats.get("hlo_module", "")))
            thread.operations.add_work(start, end, work)
            if "_p" in stats:
                self._returned[stats["_p"]] = (end, work)
                self._join(stats["_p"])
        elif "step_num" in stats and stats.get("_r") == 1:
            self._timeline.steps.append(StepMark(start, end, name, thread, stats["step_num"]))
        elif "_c" in stats:
            self._ended[stats["_c"]] = start
            self._join(stats["_c"])

    def _classify(self, number: int, at: int, stop: int) -> tuple[Role | None, str, bool]:
        """Classifies a type by its first event. Reading every event's stats would take most of the time."""
        event, stats = self._plane.event_type(number), self._plane.stats(at, stop)
        category = str(dict(event.stats).get(CATEGORY_STAT, ""))
        name = event.display_name or event.name if category else event.name
        role: Role | None
        if category in GPU_OVERLAYS:
            role = None
        elif category == FRAME or (not category and name.startswith("$")):
            role = Role(operations.of_frame(name))
        else:
            role = Role() if "hlo_op" in stats or "step_num" in stats else operations.on_host(name, category)
        timeline = self._timeline
        timeline.framework = timeline.framework or ("torch" if category == OPERATION else None)
        timeline.framework = timeline.framework or operations.framework_of(name)
        launches = "correlation_id" in stats and (not category or (role is not None and role.launches))
        needs_stats = (
            launches or "hlo_op" in stats or "step_num" in stats or name.startswith(("end: ", "train"))
        )
        self._types[number] = role, name, needs_stats
        return self._types[number]

    def _join(self, link: object) -> None:
        """Adds an XLA operation's continuation, once both its return and its end have been seen."""
        if link in self._returned and link in self._ended:
            (returned, work), ended = self._returned.pop(link), self._ended.pop(link)
            if ended > returned and not operations.is_control_flow(work):
                self._timeline.continuations.append((returned, ended, work))


def _read_gpu(plane: XPlane, line: XLine) -> Stream:
    stream = Stream()
    kernels: dict[int, str] = {}
    for number, start, end, at, stop in plane.events(line):
        if number not in kernels:
            kernels[number] = plane.event_type(number).name
        stats = plane.stats(at, stop)
        if type(correlation := stats.get("correlation_id")) is int:
            work = operations.on_gpu(kernels[number], stats)
            if work.kind == "copy" and (size := _COPY_SIZE.search(str(stats.get("memcpy_details")))):
                stream.copied_bytes[len(stream)] = int(size[1])
            stream.add_work(start, end, work)
            stream.correlations.append(correlation)
    return stream


def _read_tpu(plane: XPlane, line: XLine) -> Stream:
    core = Stream()
    known: dict[int, Work] = {}
    for number, start, end, _, _ in plane.events(line) if line.name == "XLA Ops" else ():
        if number not in known:
            known[number] = operations.on_tpu(plane.event_type(number))
        core.add_work(start, end, known[number])
        core.correlations.append(None)
    return core
