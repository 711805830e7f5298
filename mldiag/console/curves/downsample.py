"""Picks the points that a chart needs. Each is a recorded point: nothing is averaged away."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mldiag.console.curves.arrays import Array, Axis, Points
from mldiag.console.curves.track import Track

_LARGEST_STEP = 2.0**63 - 1024  # the last float that is an int64


@dataclass(frozen=True)
class Window:
    axis: Axis = "step"
    start: float = -math.inf
    end: float = math.inf
    buckets: int = 500


class Sample(NamedTuple):
    points: Points  # in the order of the axis
    parts: Array  # for each point, which of the tracks it is from
    means: Array | None  # for each point, of the finite values in its bucket; None if all points are here
    size: int  # the points in the window, before downsampling
    non_finite: int  # likewise


class _Span(NamedTuple):
    """Rows ``start`` to ``stop`` lie in the window."""

    track: Track
    xs: Array
    start: int
    stop: int

    @property
    def non_finite(self) -> list[Array]:
        return [rows[slice(*rows.searchsorted([self.start, self.stop]))] for rows in self.track.non_finite]


def downsample(tracks: Sequence[Track], window: Window) -> Sample:
    """Of a series, given as a track for each attempt. No track is empty.

    It keeps the window's first and last point, each bucket's lowest and highest, the non-finite ones, and
    the nearest point on either side, so that the curve runs out of the picture. Where more points are
    non-finite than there are buckets, each bucket keeps its first of each kind.
    """
    spans = [_span(track, stop, window) for track, stop in zip(tracks, _unreplaced(tracks), strict=True)]
    size = sum(span.stop - span.start for span in spans)
    non_finite = sum(len(rows) for span in spans for rows in span.non_finite)
    edges = _edges(spans, window) if size > 2 * window.buckets else None
    picked = _neighbours(spans)
    for part, span in enumerate(spans):
        if edges is None:
            picked.append((part, np.arange(span.start, span.stop), None))
        elif span.start < span.stop:
            picked.append((part, *_extremes(span, edges, non_finite <= window.buckets)))
    picked.sort(key=lambda each: each[0])

    chosen = [spans[part].track.points.rows(rows) for part, rows, _ in picked]
    points = Points.joined(chosen)
    order = points.along(window.axis).argsort(kind="stable")
    parts = np.repeat([part for part, _, _ in picked], [len(rows) for _, rows, _ in picked])
    means = None
    if edges is not None:
        each = [
            own.values if mean is None else mean for own, (_, _, mean) in zip(chosen, picked, strict=True)
        ]
        means = np.concatenate(each)[order]
    return Sample(points.rows(order), parts[order], means, size, non_finite)


def _unreplaced(tracks: Sequence[Track]) -> list[int]:
    """How many rows of each count: a later attempt replaces a series from its first step onward."""
    firsts = [int(track.points.steps[0]) for track in tracks]
    return [track.row_of(min(firsts[part + 1 :], default=math.inf)) for part, track in enumerate(tracks)]


def _span(track: Track, stop: int, window: Window) -> _Span:
    track = track.along(window.axis, stop)
    xs = track.points.along(window.axis)[:stop]
    exact = int if window.axis == "step" else float
    first = bisect.bisect_left(xs, window.start, key=exact)
    return _Span(track, xs, first, bisect.bisect_right(xs, window.end, lo=first, key=exact))


def _neighbours(spans: Sequence[_Span]) -> list[tuple[int, Array, Array | None]]:
    before = [
        (span.xs[span.start - 1], part, span.start - 1) for part, span in enumerate(spans) if span.start
    ]
    after = [(s.xs[s.stop], part, s.stop) for part, s in enumerate(spans) if s.stop < len(s.xs)]
    nearest = [*sorted(before)[-1:], *sorted(after)[:1]]
    return [(part, np.array([row]), None) for _, part, row in nearest]


def _edges(spans: Sequence[_Span], window: Window) -> Array:
    """Between buckets of equal width, so that a sparse stretch loses nothing to a dense one."""
    ends = [
        float(span.xs[row]) for span in spans if span.start < span.stop for row in (span.start, span.stop - 1)
    ]
    edges: Array = np.linspace(min(ends), max(ends), window.buckets + 1)[1:-1]
    if window.axis == "step":
        edges = np.ceil(edges).clip(-_LARGEST_STEP, _LARGEST_STEP).astype(np.int64)
    return edges


def _extremes(span: _Span, edges: Array, all_non_finite: bool) -> tuple[Array, Array]:
    """The rows to keep, and the mean of the bucket of each."""
    inner = span.xs.searchsorted(edges).clip(span.start, span.stop)
    bounds = np.unique(np.concatenate([[span.start], inner, [span.stop]]))
    cells = span.track.pyramid.over(span.track.points.values, bounds[:-1], bounds[1:])
    finite = np.diff(bounds)
    kept = [np.array([span.start, span.stop - 1])]
    for rows in span.non_finite:
        at = rows.searchsorted(bounds)
        finite -= np.diff(at)
        kept.append(rows if all_non_finite else rows[at[:-1][np.diff(at) > 0]])
    rows = np.unique(np.concatenate([*kept, cells.low_row[finite > 0], cells.high_row[finite > 0]]))
    means = np.where(finite > 0, cells.total / np.maximum(finite, 1), np.nan)
    return rows, means[bounds.searchsorted(rows, "right") - 1]
