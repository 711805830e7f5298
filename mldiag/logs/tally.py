"""The points that a definition takes from one writer, and the rules that make a series of them."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from array import array
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from mldiag.logs.definitions import Definition
from mldiag.logs.entries import Entry, Filter, Kind
from mldiag.logs.explorer import STREAMS
from mldiag.logs.numbers import LARGEST_STEP, NumberAfter
from mldiag.logs.stream import START, LogSource, Position
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.series import Series

StepSource = Literal["line", "job", "order"]
UNKNOWN = -(2**63)  # for a step or a rank


class Point(NamedTuple):
    time: float
    step: int
    value: float
    rank: int


class Taker:
    def __init__(self, definition: Definition) -> None:
        word, self._given = definition.number_after, definition.filter
        self._number = NumberAfter(word) if word else None
        self._step = NumberAfter(definition.step_after)
        self._word = word or ""

    def filter_for(self, kind: Kind) -> Filter:
        """A line without the word has no number, and whole chunks can be passed over for that."""
        narrowed = kind == "output" and not self._given.text
        return dataclasses.replace(self._given, text=self._word) if narrowed else self._given

    def take(self, entry: Entry) -> tuple[Point, StepSource] | None:
        value = self._number.value(entry.text) if self._number else 1.0
        if value is None:
            return None
        stated = self._step.step(entry.text) if entry.kind == "output" else None
        step, rank = entry.step if stated is None else stated, entry.rank
        point = Point(entry.time, UNKNOWN if step is None else step, value, UNKNOWN if rank is None else rank)
        return point, "line" if stated is not None else "order" if step is None else "job"


class Tally:
    def __init__(self, definition: Definition) -> None:
        self._taker, self._kinds = Taker(definition), definition.filter.chosen_kinds
        self._lock = threading.Lock()
        self._reached: dict[Kind, Position] = {}
        self._times, self._values = array("d"), array("d")
        self._steps, self._ranks = array("q"), array("q")
        self._complete = False

    def points(self, chunks: WriterChunks) -> Iterator[Point]:
        """Reads only what is new since the last call."""
        with self._lock:
            if not self._complete:
                source = LogSource(chunks)
                for kind in self._kinds:
                    self._read(kind, source)
                self._complete = chunks.status.outcome is not None
            return map(Point, self._times[:], self._steps[:], self._values[:], self._ranks[:])

    def _read(self, kind: Kind, source: LogSource) -> None:
        stream = STREAMS[kind](source)
        for found in stream.scan(self._reached.get(kind, START), False, self._taker.filter_for(kind)):
            if found.entry and (taken := self._taker.take(found.entry)):
                self._times.append(taken[0].time)
                self._steps.append(taken[0].step)
                self._values.append(taken[0].value)
                self._ranks.append(taken[0].rank)
            self._reached[kind] = found.end  # as it goes: the store may fail before the end
        self._reached[kind] = max(self._reached.get(kind, START), stream.end)


def chosen_points(definition: Definition, points: Sequence[Point]) -> list[int]:
    """Their places, in the order of time. A number is the lowest rank's, as for a recorded metric."""
    lowest = min((point.rank for point in points if point.rank != UNKNOWN), default=UNKNOWN)
    counted = not definition.number_after
    rows = [row for row, point in enumerate(points) if counted or point.rank in (lowest, UNKNOWN)]
    return sorted(rows, key=lambda row: points[row].time)


def placed(definition: Definition, points: Sequence[Point]) -> tuple[list[int], list[float]]:
    """Steps and values. Among points that have steps, one without stays at the step before it."""
    steps = [point.step for point in points]
    if all(step == UNKNOWN for step in steps):
        steps = list(range(len(steps)))
    for row, step in enumerate(steps):
        if step == UNKNOWN:
            steps[row] = steps[row - 1] if row else 0
    if definition.number_after:
        return _across_epochs(steps), [point.value for point in points]
    totals = [0.0] * len(steps)
    for total, row in enumerate(sorted(range(len(steps)), key=steps.__getitem__), 1):
        totals[row] = float(total)
    return steps, totals


def _across_epochs(steps: list[int]) -> list[int]:
    """A step that falls back to the first one begins an epoch, and the count goes on."""
    counted, offset = steps[:1], 0
    for before, step in itertools.pairwise(steps):
        if step < before and step <= steps[0]:
            offset = counted[-1] + (step == 0)
        counted.append(min(offset + step, LARGEST_STEP))
    return counted


def series_of(definition: Definition, points: Sequence[Point]) -> Series:
    """Of one attempt. A count is the total up to each step."""
    name, points = definition.name, [points[row] for row in chosen_points(definition, points)]
    steps, values = placed(definition, points)
    rows: Sequence[int] = range(len(steps))
    if not definition.number_after:
        rows = [row for _, row in sorted({step: row for row, step in enumerate(steps)}.items())]
    return Series(name, [steps[r] for r in rows], [points[r].time for r in rows], [values[r] for r in rows])
