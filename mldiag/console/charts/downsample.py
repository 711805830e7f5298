"""Picks the points that a chart needs. Each is a recorded point: nothing is averaged away."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mldiag.console.charts.arrays import Array, Axis, ChartPoints
from mldiag.console.charts.line import ChartLine

_LARGEST_STEP = 2.0**63 - 1024  # the last float that is an int64


@dataclass(frozen=True)
class ChartWindow:
    """The range of a chart's x axis, and the number of buckets to divide it into."""

    axis: Axis = "step"
    start: float = -math.inf
    end: float = math.inf
    buckets: int = 500


class Downsampled(NamedTuple):
    """The points that were picked for a window, with counts of all the points in it."""

    points: ChartPoints  # in the order of the axis
    origins: Array  # for each point, the number of the piece that it came from
    means: Array | None  # for each point, of the finite values in its bucket; None if all points are here
    size: int  # the points in the window, before downsampling
    non_finite: int  # likewise


class _RowRange(NamedTuple):
    """The rows of a line, from ``start`` to ``stop``, that lie in a window."""

    line: ChartLine
    xs: Array
    start: int
    stop: int

    @property
    def non_finite(self) -> list[Array]:
        return [rows[slice(*rows.searchsorted([self.start, self.stop]))] for rows in self.line.non_finite]


def downsample(line: ChartLine, window: ChartWindow) -> Downsampled:
    """Picks few enough points to draw.

    It keeps the window's first and last point, each bucket's lowest and highest, the non-finite ones, and
    the nearest point on either side, so that the curve runs out of the chart. Where more points are
    non-finite than there are buckets, each bucket keeps its first of each kind.
    """
    span = _span(line.along(window.axis), window)
    points, size = span.line.points, span.stop - span.start
    non_finite = sum(map(len, span.non_finite))
    before = np.arange(max(span.start - 1, 0), span.start)
    after = np.arange(span.stop, min(span.stop + 1, len(line)))
    inside, means = np.arange(span.start, min(span.stop, span.start + 2 * window.buckets)), None
    if size > 2 * window.buckets:
        inside, means = _extremes(span, _edges(span, window), non_finite <= window.buckets)
        means = np.concatenate([points.values[before], means, points.values[after]])
    rows = np.concatenate([before, inside, after])
    return Downsampled(points.rows(rows), span.line.origins[rows], means, size, non_finite)


def _span(line: ChartLine, window: ChartWindow) -> _RowRange:
    xs = line.points.along(window.axis)
    exact = int if window.axis == "step" else float
    first = bisect.bisect_left(xs, window.start, key=exact)
    return _RowRange(line, xs, first, bisect.bisect_right(xs, window.end, lo=first, key=exact))


def _edges(span: _RowRange, window: ChartWindow) -> Array:
    """Returns the edges of equally wide buckets, so that a sparse stretch loses nothing to a dense one."""
    first, last = float(span.xs[span.start]), float(span.xs[span.stop - 1])
    edges: Array = np.linspace(first, last, window.buckets + 1)[1:-1]
    if window.axis == "step":
        edges = np.ceil(edges).clip(-_LARGEST_STEP, _LARGEST_STEP).astype(np.int64)
    return edges


def _extremes(span: _RowRange, edges: Array, all_non_finite: bool) -> tuple[Array, Array]:
    """Returns the rows to keep, and the mean of each one's bucket."""
    inner = span.xs.searchsorted(edges).clip(span.start, span.stop)
    bounds = np.unique(np.concatenate([[span.start], inner, [span.stop]]))
    cells = span.line.pyramid.over(span.line.points.values, bounds[:-1], bounds[1:])
    finite = np.diff(bounds)
    kept = [np.array([span.start, span.stop - 1])]
    for rows in span.non_finite:
        at = rows.searchsorted(bounds)
        finite -= np.diff(at)
        kept.append(rows if all_non_finite else rows[at[:-1][np.diff(at) > 0]])
    rows = np.unique(np.concatenate([*kept, cells.low_row[finite > 0], cells.high_row[finite > 0]]))
    means = np.where(finite > 0, cells.total / np.maximum(finite, 1), np.nan)
    return rows, means[bounds.searchsorted(rows, "right") - 1]
