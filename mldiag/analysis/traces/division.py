"""Divides the time of a trace's steps into parts. Each moment goes to the first part that claims it."""

from __future__ import annotations

import dataclasses
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping

from mldiag.analysis.traces.hotspots import Caller, hotspots, in_frameworks, time_by_caller
from mldiag.analysis.traces.operations import NO_WORKERS
from mldiag.analysis.traces.spans import Spans
from mldiag.analysis.traces.step_windows import StepWindows
from mldiag.analysis.traces.timeline import Timeline, Track
from mldiag.model.step_parts import (
    BACKWARD,
    COMMUNICATION,
    COMPILE,
    COMPUTE,
    COPIES,
    FORWARD,
    FRAMEWORK,
    INPUT,
    LAUNCH,
    OPTIMIZER,
    PARTS,
    PYTHON,
    SYNC,
    TRACE,
    Hotspot,
    Loader,
    RankTime,
)
from mldiag.model.trace_summary import Kind

# In nanoseconds. A shorter pause between two operations is what the framework needs to get to the next.
_SHORTEST_PAUSE = 300_000
_NEAR_A_WAIT = 2_000_000  # a device that stands for longer is held up by something else
_HOTSPOTS_KEPT, _LEAST_HOTSPOT = 20, 0.01


class Division:
    """The parts of one trace's time. ``busy`` has the moments of each kind of work, on the devices if any."""

    def __init__(self, timeline: Timeline, windows: StepWindows, busy: Mapping[Kind, Spans]) -> None:
        self._timeline, self._windows, self._busy = timeline, windows, busy
        self._left = windows.moments
        self._parts: dict[str, Spans] = {}
        self._hidden: dict[str, Spans] = {}
        self._backward, self._optimizer = timeline.during(BACKWARD), timeline.during(OPTIMIZER)
        if timeline.streams:
            self._divide_on_a_device()
        else:
            self._divide_on_a_cpu()

    def seconds(self, part: str) -> float | None:
        """Returns the part's length in the trace itself, or None if the trace has nothing of the kind."""
        return self._parts[part].length / 1e9 if part in self._parts else None

    @property
    def launching(self) -> Spans:
        return self._parts.get(LAUNCH, Spans())

    def launching_by_pass(self) -> dict[str, float]:
        """Returns the seconds of the part "launch" in each pass, where the trace tells them apart."""
        launching = self.launching
        if not self._backward:
            return {}
        backward, optimizer = launching & self._backward, (launching & self._optimizer) - self._backward
        times = {BACKWARD: self._windows.seconds(backward), OPTIMIZER: self._windows.seconds(optimizer)}
        return {FORWARD: max(0.0, self._windows.seconds(launching) - sum(times.values())), **times}

    def rank_time(self, rank: int, device_idle: float | None) -> RankTime:
        timeline, windows = self._timeline, self._windows
        seconds = {part: windows.seconds(spans) for part, spans in self._parts.items()}
        found = self._name_the_python(seconds)
        for part in (INPUT, SYNC, COPIES) if self._frames_of_the_loop() else ():
            found += hotspots(part, self._callers(part))
        found = [each for each in found if each.seconds >= _LEAST_HOTSPOT * sum(seconds.values())]
        return RankTime(
            rank=rank,
            source=TRACE,
            steps=len(windows.steps),
            parts={part: seconds[part] for part in PARTS if seconds.get(part)},
            framework=timeline.framework,
            device=timeline.device,
            device_idle=device_idle,
            hidden={part: windows.seconds(spans) for part, spans in self._hidden.items() if spans},
            hotspots=sorted(found, key=lambda each: -each.seconds)[:_HOTSPOTS_KEPT],
            occurrences=self._compilations(),
            loader=self._loader(),
        )

    def _claim(self, part: str, spans: Spans) -> None:
        if spans:
            claimed = self._left & spans
            self._parts[part] = self._parts.get(part, Spans()) | claimed
            self._left -= spans

    def _divide_on_a_cpu(self) -> None:
        busy = self._busy
        self._claim(COMPILE, self._timeline.during(COMPILE))  # it runs operations of its own
        self._claim(COMMUNICATION, busy["communication"] - busy["compute"])
        self._claim(INPUT, busy["input"] - busy["compute"])
        self._claim(PYTHON, self._pauses(Spans.union(busy.values())))
        if self._backward:
            self._claim(BACKWARD, self._backward | self._short_gaps(self._backward))
        self._claim(OPTIMIZER, self._optimizer)
        self._claim(FORWARD if self._backward else COMPUTE, self._left)

    def _divide_on_a_device(self) -> None:
        timeline, busy = self._timeline, self._busy
        threads = [thread.operations for thread in timeline.threads]
        self._claim_the_models_work()
        # The host's collectives count only without the device's, which they merely launch.
        communication = busy["communication"] or Spans.union(
            each.of_kind("communication") for each in threads
        )
        self._claim(COMMUNICATION, communication)
        self._claim(COPIES, busy["copy"])
        idle = self._left
        loading = Spans.union(each.of_kind("input") for each in threads)
        self._claim(INPUT, busy["input"] | loading)
        self._claim(COMPILE, timeline.during(COMPILE))
        self._claim(COPIES, timeline.during(COPIES))
        pauses = self._pauses(Spans.union(each.covered() for each in threads))
        self._claim(PYTHON, pauses)
        if waits := timeline.during(SYNC):
            # A wait empties the device's queue. It then stands until the host has launched more.
            reads = Spans.union(
                stream.covered(work.detail.startswith("to host") for work in stream.work)
                for stream in timeline.streams
                if stream.copied_bytes
            )
            waits |= reads
            near = Spans.of((start - _NEAR_A_WAIT, end + _NEAR_A_WAIT) for start, end in waits)
            self._claim(SYNC, idle.touching(waits) & near)
        self._claim(LAUNCH, self._left)
        self._hidden = {INPUT: loading & busy["compute"], PYTHON: pauses & busy["compute"]}

    def _claim_the_models_work(self) -> None:
        """Gives each kernel to the pass in which the host launched it."""
        timeline, computing = self._timeline, self._busy["compute"]
        if not (self._backward and timeline.launches):
            self._claim(COMPUTE, computing)
            return
        for part, during in ((BACKWARD, self._backward), (OPTIMIZER, self._optimizer)):
            edges = during.edges.tolist()
            launched = {key for key, at in timeline.launches.items() if bisect_right(edges, at) & 1}
            own = Spans.union(
                each.covered(map(launched.__contains__, each.correlations)) for each in timeline.streams
            )
            self._parts[part] = computing & own
            computing -= own
        self._parts[FORWARD] = computing
        self._left -= self._busy["compute"]

    def _pauses(self, operations: Spans) -> Spans:
        """Returns the long stretches in which the host is outside the framework."""
        pauses = (self._windows.moments - operations).at_least(_SHORTEST_PAUSE)
        for activity in (OPTIMIZER, COMPILE, SYNC, LAUNCH):
            if pauses:
                pauses = (pauses - self._timeline.during(activity)).at_least(_SHORTEST_PAUSE)
        return pauses

    def _short_gaps(self, spans: Spans) -> Spans:
        gaps = Spans(spans.edges[1:-1])
        return gaps - gaps.at_least(_SHORTEST_PAUSE)

    def _name_the_python(self, seconds: dict[str, float]) -> list[Hotspot]:
        """Splits the pauses into the user's Python and the framework's, and returns the user's functions."""
        if not (pauses := self._parts.get(PYTHON)):
            return []
        callers = self._callers(PYTHON)
        frameworks = in_frameworks(callers)
        found = hotspots(PYTHON, callers - frameworks)
        total, length = seconds[PYTHON], pauses.length / 1e9
        if self._timeline.streams:  # a device may wait for anything, so only a named function is blamed
            own = sum(each.seconds for each in found)
        else:
            own = length - frameworks.total() / 1e9
        seconds[PYTHON] = total * min(1.0, round(own / length, 9))
        seconds[FRAMEWORK] = total - seconds[PYTHON]
        return [dataclasses.replace(each, seconds=each.seconds * total / length) for each in found]

    def _callers(self, part: str) -> Counter[Caller]:
        moments = self._parts.get(part, Spans())
        if part == COPIES and moments:  # during a copy that does not block it, the host may be anywhere
            moments &= self._timeline.during(LAUNCH)
        return time_by_caller(self._frames_of_the_loop(), moments)

    def _frames_of_the_loop(self) -> Track:
        if self._windows.steps:
            return self._windows.steps[0].thread.frames
        working = [thread for thread in self._timeline.threads if thread.frames and thread.last_dispatch]
        return max(working, key=lambda thread: len(thread.frames)).frames if working else Track()

    def _compilations(self) -> dict[str, int]:
        """Counts the steps that compile. If all of several do, it recurs, however few the trace has."""
        if not (compiling := self._parts.get(COMPILE)):
            return {}
        steps = self._windows.steps
        count = sum(bool(compiling.length_between(step.start, step.end)) for step in steps)
        return {} if count == len(steps) > 1 else {COMPILE: max(1, count)}

    def _loader(self) -> Loader | None:
        if not self._parts.get(INPUT):
            return None
        for thread in self._timeline.threads:
            for work in set(thread.operations.work):
                if work.name == "DataLoader":
                    return Loader("torch", 0 if work.detail == NO_WORKERS else None)
                if work.kind == "input":
                    return Loader("tf.data")
        return None
