"""Reduces a trace to what a summary needs: its steps, and the work on each thread and stream."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mldiag.analysis.traces import operations
from mldiag.analysis.traces.conversion import COUNTERS_LINE, FRAMES_LINE
from mldiag.analysis.traces.operations import Work
from mldiag.analysis.traces.xplane import XLine, XPlane, open_planes
from mldiag.probe.capture.phase_marks import PHASE_BEGINS, PHASE_ENDS

_DEVICES = {"/device:GPU:": "gpu", "/device:TPU:": "tpu"}


class Track:
    """The work of one thread or stream. Times are in nanoseconds."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.last_dispatch: int | None = None
        self._starts, self._ends = array("q"), array("q")
        self._work: list[Work] = []
        self._in_order = True

    def __len__(self) -> int:
        return len(self._work)

    def add(self, start: int, end: int, work: Work) -> None:
        if self._work and start <= self._starts[-1] and (start < self._starts[-1] or end > self._ends[-1]):
            self._in_order = False
        self._starts.append(start)
        self._ends.append(end)
        self._work.append(work)

    def spans(self) -> Iterator[tuple[int, int, Work]]:
        """Returns the spans by start, with a parent before its children."""
        spans = zip(self._starts, self._ends, self._work, strict=True)
        return spans if self._in_order else iter(sorted(spans, key=lambda span: (span[0], -span[1])))

    def bounds(self) -> tuple[int, int]:
        return min(self._starts), max(self._ends)


class StepMark(NamedTuple):
    """An annotation that marks a training step. Times are in nanoseconds."""

    start: int
    end: int
    name: str
    thread: Track
    number: object


@dataclass
class Timeline:
    """The steps and the work in one trace."""

    steps: list[StepMark] = field(default_factory=list)
    phase_edges: list[tuple[int, bool]] = field(default_factory=list)  # (time, whether it begins)
    threads: list[Track] = field(default_factory=list)
    frames: list[Track] = field(default_factory=list)  # Python frames, a track for each thread
    # XLA's operations on a CPU return early, and end on whichever thread finishes their last piece.
    continuations: list[tuple[int, int, Work]] = field(default_factory=list)
    device: str = "cpu"
    devices: list[list[Track]] = field(default_factory=list)  # the streams of each device that worked
    bounds: tuple[int, int] | None = None  # the first and last time that the host recorded


def read_timeline(path: Path) -> Timeline:
    """Reads a trace in XProf's format. Raises TraceError or OSError."""
    timeline = Timeline()
    with open_planes(path) as planes:
        for plane in planes:
            device = next((kind for prefix, kind in _DEVICES.items() if plane.name.startswith(prefix)), None)
            if plane.name.startswith("/host:CPU"):
                reader = _HostReader(plane, timeline)
                # Converted frames are most of a trace, and count only where there is no operation.
                for line in sorted(plane.lines(), key=lambda line: line.name.endswith(FRAMES_LINE)):
                    if not (timeline.threads and line.name.endswith(FRAMES_LINE)):
                        reader.read(line)
            elif device and "SparseCore" not in plane.name:
                read = _read_gpu if device == "gpu" else _read_tpu
                if streams := [track for line in plane.lines() if (track := read(plane, line))]:
                    timeline.device = device
                    timeline.devices.append(streams)
    return timeline


class _EventClass(NamedTuple):
    """How the events of one type are handled."""

    work: Work | None
    dispatches: bool
    name: str
    needs_stats: bool


class _HostReader:
    """Adds the lines of the host's plane to a timeline."""

    def __init__(self, plane: XPlane, timeline: Timeline) -> None:
        self._plane, self._timeline = plane, timeline
        self._classes: dict[int, _EventClass] = {}
        self._returned: dict[object, tuple[int, Work]] = {}
        self._ended: dict[object, int] = {}

    def read(self, line: XLine) -> None:
        if line.name == COUNTERS_LINE or operations.is_prefetch_thread(line.name):
            return
        timeline = self._timeline
        thread, frames = Track(line.name), Track(line.name.removesuffix(FRAMES_LINE))
        first, last = timeline.bounds or (None, 0)
        for number, start, end, at, stop in self._plane.events(line):
            work, dispatches, name, needs_stats = self._classes.get(number) or self._classify(
                number, at, stop
            )
            if first is None or start < first:
                first = start
            if end > last:
                last = end
            if dispatches:
                thread.last_dispatch = start
            if work:
                (frames if work.kind == "python" else thread).add(start, end, work)
            elif name in (PHASE_BEGINS, PHASE_ENDS):
                timeline.phase_edges.append((start, name == PHASE_BEGINS))
            elif needs_stats:
                stats = self._plane.stats(at, stop)
                if "hlo_op" in stats:
                    work = operations.of_xla(str(stats["hlo_op"]), str(stats.get("hlo_module", "")))
                    thread.add(start, end, work)
                    if "_p" in stats:
                        self._returned[stats["_p"]] = (end, work)
                        self._join(stats["_p"])
                elif "step_num" in stats and stats.get("_r") == 1:
                    timeline.steps.append(StepMark(start, end, name, thread, stats["step_num"]))
                elif "_c" in stats:
                    self._ended[stats["_c"]] = start
                    self._join(stats["_c"])
        timeline.bounds = None if first is None else (first, last)
        timeline.threads += [thread] if thread else []
        timeline.frames += [frames] if frames else []

    def _classify(self, number: int, at: int, stop: int) -> _EventClass:
        """Classifies a type by its first event. Reading every event's stats would take most of the time."""
        event, stats = self._plane.event_type(number), self._plane.stats(at, stop)
        needs_stats = "hlo_op" in stats or "step_num" in stats or event.name.startswith(("end: ", "train"))
        work = None if "hlo_op" in stats or "step_num" in stats else operations.on_host(event)
        self._classes[number] = event_class = _EventClass(
            work, operations.is_dispatch(event), event.name, needs_stats
        )
        return event_class

    def _join(self, link: object) -> None:
        """Adds an XLA operation's continuation, once both its return and its end have been seen."""
        if link in self._returned and link in self._ended:
            (returned, work), ended = self._returned.pop(link), self._ended.pop(link)
            if ended > returned and not operations.is_control_flow(work):
                self._timeline.continuations.append((returned, ended, work))


def _read_gpu(plane: XPlane, line: XLine) -> Track:
    stream = Track(line.name)
    kernels: dict[int, str] = {}
    known: dict[Work, Work] = {}  # one object for all that are equal
    for number, start, end, at, stop in plane.events(line):
        if number not in kernels:
            kernels[number] = plane.event_type(number).name
        if work := operations.on_gpu(kernels[number], plane.stats(at, stop)):
            stream.add(start, end, known.setdefault(work, work))
    return stream


def _read_tpu(plane: XPlane, line: XLine) -> Track:
    core = Track(line.name)
    known: dict[int, Work] = {}
    for number, start, end, _, _ in plane.events(line) if line.name == "XLA Ops" else ():
        if number not in known:
            known[number] = operations.on_tpu(plane.event_type(number))
        core.add(start, end, known[number])
    return core
