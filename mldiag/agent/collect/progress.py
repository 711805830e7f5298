"""Keeps a status's step, last values and steady step time up to date from one rank's rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mldiag.agent.collect.repeats import RepeatFinder
from mldiag.model import names
from mldiag.model.steady import SteadyStepTime
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Status
from mldiag.store.formats.shown_names import ShownNames

MAX_LAST_METRICS = 1000
_LONGEST_COVERED_SPAN = 100  # steps between two device times; a longer gap is a rare evaluation
_MOST_POINTS_AT_ONCE = 2000  # beyond this, neighbouring steps are averaged
_MOST_CORRECTIONS = 200
_TIMINGS = {names.HOST_STEP_TIME: "host", names.DEVICE_STEP_TIME: "device"}


class _MetricPoint(NamedTuple):
    """One value of a series. Points order by precedence and then time, and the greatest is the last."""

    precedence: int
    time: float
    step: int
    value: float


class _Correction(NamedTuple):
    """A later change to recorded points: they are moved, rolled back or withdrawn."""

    group: str
    time: float
    step: int
    values: dict[str, float]


@dataclass
class _StepTimeSeries:
    """The step times of one group of series, measured either on the host or on the device."""

    plain: SteadyStepTime = field(default_factory=SteadyStepTime)
    profiled: SteadyStepTime = field(default_factory=SteadyStepTime)
    last: _MetricPoint | None = None
    points: int = 0
    covered: int = 0  # steps between points that lie close together


class ProgressTracker:
    """Updates a status from one rank's rows. Pass it a batch's corrections before its tables."""

    def __init__(self, status: Status, is_profiled: Callable[[int], bool]) -> None:
        self._status, self._is_profiled = status, is_profiled
        self._last: dict[str, _MetricPoint] = {}
        self._last_recorded: _MetricPoint | None = None  # by the script
        self._repeats, self._names = RepeatFinder(status), ShownNames.of(status)
        self._last_untimed: _MetricPoint | None = None  # a step that began and has no time
        self._step_times: dict[tuple[str, str], _StepTimeSeries] = {}
        self._corrections: list[_Correction] = []
        self._steps_over_time: list[tuple[float, int]] = []
        self._earlier_step = (0.0, -1)  # the end and the number of the last step of earlier batches
        self._resumes = status.step is not None  # ``mldiag sync`` goes on from a status
        if not status.last_metrics:
            status.last_steps, status.last_sources = {}, {}

    def step_at(self, at: float) -> int:
        """Returns the step that the job had reached at a time within the last batch."""
        return max((pair for pair in self._steps_over_time if pair[0] <= at), default=(0, 0))[1]

    def finished_at(self, at: float) -> int:
        """Like ``step_at``, but returns a number that changes only as a step ends, and not as one begins."""
        if not (self._step_times or self._last_untimed):
            return self.step_at(at)
        ended = (pair for pair in self._steps_over_time[1:] if pair[0] <= at)
        return max(ended, default=self._earlier_step)[1] + 1

    def add_untimed_step(self, step: int, at: float) -> None:
        self._last_untimed = _MetricPoint(0, at, step, math.nan)

    def add_corrections(self, table: Table) -> None:
        for row, (step, at) in enumerate(zip(table.steps, table.times, strict=True)):
            values = {name: column[row] for name, column in table.columns.items()}
            self._correct(_Correction(table.group, at, step, values))

    def add_tables(self, tables: Sequence[Table], may_be_asynchronous: bool) -> None:
        status = self._status
        self._earlier_step = max(self._steps_over_time[1:], default=self._earlier_step)
        self._steps_over_time = [(0.0, status.step or 0)]
        if self._repeats.add(tables):
            self._apply_new_names()
        for table in tables:
            if table.group in names.TIMING_GROUPS:
                for name in table.columns.keys() & _TIMINGS:
                    self._add_step_times(table, name)
            else:
                self._add_last_values(table)
        group = next((g for g in names.TIMING_GROUPS if any(key[0] == g for key in self._step_times)), "")
        host, device = (self._step_times.get((group, name), _StepTimeSeries()) for name in _TIMINGS)
        self._set_step(host.last or device.last)
        is_device = device.points and 2 * device.covered >= host.points
        self._set_step_time(*((device, "device") if is_device else (host, "host")), may_be_asynchronous)
        if group and status.step_timing:
            status.last_sources[names.STEP_TIME] = group

    def _correct(self, correction: _Correction) -> None:
        self._corrections = [*self._corrections[-_MOST_CORRECTIONS:], correction]
        for name in correction.values.keys() & self._last.keys():
            if self._status.last_sources.get(name) not in names.OUTPUT_GROUPS:
                self._set_last(name, _corrected(self._last[name], name, [correction]))
        for (group, name), times in list(self._step_times.items()):
            if times.last and (last := _corrected(times.last, name, [correction])):
                times.last = last
            elif correction.group == names.WITHDRAWN:
                del self._step_times[group, name]

    def _apply_new_names(self) -> None:
        """Takes the last values again, because some series are now left out or shown by another name."""
        status, before, self._names = self._status, self._names, ShownNames.of(self._status)
        points = list(self._repeats.last_points())
        for table in points:
            (name,) = table.columns
            if (shown := before.name_of(table.group, name)) and status.last_sources.get(shown) == table.group:
                self._set_last(shown, None)
        for table in points:
            self._add_last_values(table)

    def _add_last_values(self, table: Table) -> None:
        times, status = table.times, self._status
        row = len(times) - 1 - times[::-1].index(max(times))
        precedence = -names.GROUPS.index(table.group)
        # The probe's corrections are of the steps that it has counted, and lines have their own.
        corrections = () if table.group in names.OUTPUT_GROUPS else self._corrections
        for stored_name, column in table.columns.items():
            recorded = _MetricPoint(precedence, times[row], table.steps[row], column[row])
            point = _corrected(recorded, stored_name, corrections)
            name = self._names.name_of(table.group, stored_name)
            if point is None or name is None:
                continue
            if table.group == names.USER and point.time >= (self._last_recorded or point).time:
                self._last_recorded = point
            if name == names.STEP_TIME and table.group == names.USER:
                status.step_timing = None  # the script's own figure wins
            elif name == names.STEP_TIME and status.step_timing:
                continue
            has_room = name in status.last_metrics or len(status.last_metrics) < MAX_LAST_METRICS
            if has_room and point[:2] >= self._last.get(name, point)[:2]:
                self._set_last(name, point)

    def _set_last(self, name: str, point: _MetricPoint | None) -> None:
        values, steps = self._status.last_metrics, self._status.last_steps
        steps, sources = {} if steps is None else steps, self._status.last_sources
        if point is None:
            for each in (self._last, values, steps, sources):
                each.pop(name, None)
        else:
            self._last[name], values[name], steps[name] = point, point.value, point.step
            sources[name] = names.GROUPS[-point.precedence]

    def _add_step_times(self, table: Table, name: str) -> None:
        steps, ends, seconds = table.steps, table.times, table.columns[name]
        stride = 1 + len(steps) // _MOST_POINTS_AT_ONCE
        corrections = [each for each in self._corrections if name in each.values and each.time >= ends[0]]
        for first in range(0, len(steps), stride):
            piece = seconds[first : first + stride]
            row = first + len(piece) - 1
            mean = _MetricPoint(0, ends[row], steps[row], sum(piece) / len(piece))
            point = _corrected(mean, name, corrections)
            if point is None:
                continue
            times = self._step_times.get((table.group, name))
            if times is None:
                times = self._step_times[table.group, name] = _StepTimeSeries()
            last, count = times.last or point, len(piece)
            gap = point.step - last.step
            # A time is the mean of the steps since the last one, unless the counter has jumped.
            if gap > count and point.value * gap <= 1.01 * (point.time - last.time) + 1e-3:
                count = gap
            (times.profiled if self._is_profiled(point.step) else times.plain).add(point.value, count)
            times.points += len(piece)
            times.covered += gap if 0 < gap <= _LONGEST_COVERED_SPAN * len(piece) else 0
            times.last = point if point.time >= last.time else last
            if name == names.HOST_STEP_TIME:
                self._steps_over_time.append((point.time, point.step))

    def _set_step(self, timed: _MetricPoint | None) -> None:
        status, recorded = self._status, self._last_recorded
        reached = max(filter(None, [timed, self._last_untimed]), key=lambda point: point.time, default=None)
        if reached is None:
            if recorded := recorded or self._last_found_loss():
                status.step = max(recorded.step, status.step or 0) if self._resumes else recorded.step
            return
        # A value for the next step shows that it has begun. Any other number is the series' own axis.
        has_begun_next = recorded and recorded.step == reached.step + 1
        status.step = reached.step + bool(has_begun_next)

    def _last_found_loss(self) -> _MetricPoint | None:
        """Returns the last point of the loss that a job prints or tracks, for a job that has no steps."""
        sources = self._status.last_sources
        name = names.main_loss(name for name in self._last if sources.get(name) in names.FOUND_GROUPS)
        return self._last[name] if name else None

    def _set_step_time(self, times: _StepTimeSeries, timing: str, may_be_asynchronous: bool) -> None:
        status, own = self._status, self._last.get(names.STEP_TIME)
        if own and own.precedence == -names.GROUPS.index(names.USER):
            return
        may_be_asynchronous = may_be_asynchronous and timing == "host"
        seconds = times.plain.seconds(may_be_asynchronous)
        seconds = times.profiled.seconds(may_be_asynchronous) if seconds is None else seconds
        if times.last and seconds is not None:
            status.step_timing = timing
            precedence = -names.GROUPS.index(names.TIMING)
            point = _MetricPoint(precedence, times.last.time, times.last.step, seconds)
            self._set_last(names.STEP_TIME, point)
        elif own and status.step_timing:
            status.step_timing = None
            self._set_last(names.STEP_TIME, None)


def _corrected(point: _MetricPoint, name: str, corrections: Iterable[_Correction]) -> _MetricPoint | None:
    """Applies corrections to a point. Returns None if it is withdrawn or replaced."""
    for group, at, step, values in corrections:
        if name in values and point.time <= at:
            if group == names.MOVED:
                point = point._replace(step=point.step + int(values[name]))
            elif point.time >= values[name] if group == names.WITHDRAWN else point.step >= step:
                return None
    return point
