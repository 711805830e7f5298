"""Turns a series' arrangement into what a chart draws: one line, and faint ones for replaced points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mldiag.console.charts.arrays import ChartPoints
from mldiag.console.charts.downsample import ChartWindow, Downsampled, downsample
from mldiag.console.charts.line import ChartLine
from mldiag.store.read.columns import Column
from mldiag.store.read.positions import Arrangement, as_drawn, in_order_recorded
from mldiag.store.read.segments import Segment, joined

_MAX_LAYERS = 10  # of faint lines over the same positions; the latest are drawn


class ChartData(NamedTuple):
    """Everything that a chart draws for one series in one window."""

    sample: Downsampled  # whose ``steps`` are positions
    segments: list[Segment]  # for each of its points, the one that it is from
    steps: list[int]  # likewise, as the script gave them
    faint: list[ChartPoints]
    passes: int
    replaced: int  # the number of points, in the whole series
    overtaken: int
    last: Segment | None  # of the whole line


class _SyncedLine:
    """Keeps a line equal to a list of segments, copying only from the first point that differs."""

    def __init__(self) -> None:
        self.line = ChartLine()
        self.segments: Sequence[Segment] = ()
        self._edits: dict[Column, int] = {}  # each column's number of edits at the last update

    def update(self, segments: Sequence[Segment]) -> None:
        can_borrow = len(segments) == 1 and segments[0].is_whole_column
        if can_borrow != self.line.is_borrowing:
            self.line, self.segments = ChartLine(), ()
        row = number = same = 0
        for old, new in zip(self.segments, segments, strict=False):
            same = 0
            if old._replace(stop=new.stop) == new:
                edited = new.column.edits[self._edits[new.column] :]
                same = max(0, min(old.stop, new.stop, *edited) - new.start)
            if same < max(old.size, new.size):
                break
            row, number, same = row + same, number + 1, 0
        if can_borrow:
            self.line.borrow(segments[0].column.points, row + same)
        else:
            rest = list(segments[number:])
            rest[:1] = [segment._replace(start=segment.start + same) for segment in rest[:1]]
            origins = np.repeat(
                np.arange(number, len(segments), dtype=np.int32), [each.size for each in rest]
            )
            self.line.replace_from(row + same, ChartPoints.of(*joined(rest, by_position=True)), origins)
        self.segments, self._edits = (
            segments,
            {segment.column: len(segment.column.edits) for segment in segments},
        )


class ChartBuilder:
    """Builds one series' chart data, and reuses its arrays as the series grows."""

    def __init__(self) -> None:
        self._arrangement: Arrangement | None = None
        self._main, self._layers = _SyncedLine(), list[_SyncedLine]()
        self._replaced = self._overtaken = 0

    @property
    def nbytes(self) -> int:
        return sum(each.line.nbytes for each in (self._main, *self._layers))

    def build(self, arrangement: Arrangement, window: ChartWindow) -> ChartData:
        if arrangement is not self._arrangement:
            self._update(arrangement)
        sample = downsample(self._main.line, window)
        segments = [self._main.segments[origin] for origin in sample.origins.tolist()]
        steps = [
            at - segment.offset for at, segment in zip(sample.points.steps.tolist(), segments, strict=True)
        ]
        faint = [part for layer in self._layers for part in _unbroken_parts(layer, window)]
        counts = arrangement.passes, self._replaced, self._overtaken
        return ChartData(sample, segments, steps, faint, *counts, next(reversed(self._main.segments), None))

    def _update(self, arrangement: Arrangement) -> None:
        line, overtaken = as_drawn(arrangement.kept)
        self._main.update(line)
        layers = _layers(sorted([*arrangement.replaced, *overtaken], key=in_order_recorded))[-_MAX_LAYERS:]
        self._layers = [*self._layers, *(_SyncedLine() for _ in layers[len(self._layers) :])][: len(layers)]
        for layer, segments in zip(self._layers, layers, strict=True):
            layer.update(segments)
        self._replaced, self._overtaken = (
            sum(p.size for p in of) for of in (arrangement.replaced, overtaken)
        )
        self._arrangement = arrangement


def _layers(segments: Sequence[Segment]) -> list[list[Segment]]:
    """Groups segments into lines in which the positions never decrease."""
    layers: list[list[Segment]] = []
    for segment in segments:
        fitting = (each for each in layers[-_MAX_LAYERS:] if each[-1].last_position <= segment.first_position)
        if layer := next(fitting, None):
            layer.append(segment)
        else:
            layers.append([segment])
    return layers


def _unbroken_parts(layer: _SyncedLine, window: ChartWindow) -> list[ChartPoints]:
    """Returns a layer's points, split where a line between two would cross steps that were not replaced."""
    sample, segments = downsample(layer.line, window), layer.segments
    cuts = [
        row
        for row in (np.flatnonzero(np.diff(sample.origins)) + 1).tolist()
        if not _are_joined(segments[sample.origins[row - 1]], segments[sample.origins[row]])
    ]
    rows = np.split(np.arange(len(sample.origins)), cuts)
    return [sample.points.rows(each) for each in rows if len(each)]


def _are_joined(before: Segment, after: Segment) -> bool:
    return before.attempt == after.attempt and abs(after.first_position - before.last_position) <= 1
