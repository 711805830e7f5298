"""Finds the metric and the step at which a chart shows a clue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mldiag.analysis.clues.subjects import TRAINING_LOSS, ChartSubject
from mldiag.model import names
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.read.segments import joined
from mldiag.store.read.series import SeriesReader
from mldiag.store.read.sources import groups_of
from mldiag.store.run import Run


@dataclass(frozen=True)
class ChartPlace:
    """A point on one of an attempt's charts."""

    metric: str
    step: int | None  # as the script counts; None if the attempt made no steps
    time: float  # it tells the points of one step apart, since steps may restart
    rank: int | None
    host: str | None  # for a system metric


class _Points(NamedTuple):
    """One series of one attempt."""

    steps: Sequence[int]
    times: Sequence[float]
    values: Sequence[float]
    rank: int | None
    host: str


class ChartPlaces:
    """Places clues on one attempt's charts. It reads each series once."""

    def __init__(self, run: Run, attempt: str, cache: ChunkCache | None = None) -> None:
        self._chunks, self._last_step = run.chunks(attempt, cache), run.attempt(attempt).step
        self._read: dict[tuple[str, int | None, str | None], _Points | None] = {}

    def find(self, subject: ChartSubject) -> ChartPlace | None:
        """Returns the place, or None if the attempt has none of the subject's metrics."""
        groups = groups_of(self._chunks)
        for wanted in subject.metrics:
            name = names.main_loss(groups) if wanted == TRAINING_LOSS else wanted
            if name is None or name not in groups:
                continue
            is_system = groups[name] == names.SYSTEM
            points = self._points(name, subject.rank, subject.host)
            # Often only rank 0 records the loss. Another host's memory, however, would mislead.
            if points := points or (None if is_system else self._points(name, None, None)):
                has_steps = self._last_step is not None or not is_system
                row, host = self._row(points, subject, is_system), points.host if is_system else None
                step = points.steps[row] if has_steps else None
                return ChartPlace(name, step, points.times[row], points.rank, host)
        return None

    def _points(self, name: str, rank: int | None, host: str | None) -> _Points | None:
        key = (name, rank, host)
        if key not in self._read:
            reader = SeriesReader(name, rank, host)
            kept, self._read[key] = reader.read(self._chunks).kept, None
            if kept:
                (source,), (steps, times, values) = reader.sources.values(), joined(kept)
                self._read[key] = _Points(steps, times, values, source.rank, source.host)
        return self._read[key]

    def _row(self, points: _Points, subject: ChartSubject, is_system: bool) -> int:
        rows: Sequence[int] = range(len(points.steps))
        until = math.inf if subject.time is None else subject.time
        if subject.step is not None:
            step = subject.step
            nearest = min(abs(each - step) for each in points.steps)
            rows = [row for row in rows if abs(points.steps[row] - step) == nearest]
        if subject.extreme:
            rows = [row for row in rows if math.isfinite(points.values[row])] or rows
            if is_system and subject.extreme == "lowest":  # a device also idles before and after the steps
                rows = [row for row in rows if 0 < points.steps[row] < (self._last_step or 0)] or rows
            return (max if subject.extreme == "highest" else min)(rows, key=points.values.__getitem__)
        return next((row for row in reversed(rows) if points.times[row] <= until), rows[0])
