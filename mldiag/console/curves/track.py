"""One attempt's points of one series, kept in order. New points cost only as much as they change."""

from __future__ import annotations

import bisect
from collections.abc import Callable

import numpy as np

from mldiag.console.curves.arrays import Array, Axis, Growing, Points
from mldiag.console.curves.pyramid import Pyramid

_NON_FINITE: tuple[Callable[[Array], Array], ...] = (np.isnan, np.isposinf, np.isneginf)


class Track:
    def __init__(self, latest_counts: bool = False) -> None:
        self._latest_counts = latest_counts  # of the points at one step
        self._columns = (Growing(np.int64), Growing(float), Growing(float))
        self._non_finite = [Growing(np.int64) for _ in _NON_FINITE]
        self._times_rise = True
        self._by_time: Track | None = None
        self.pyramid = Pyramid()

    def __len__(self) -> int:
        return len(self._columns[0].array)

    @property
    def points(self) -> Points:
        return Points(*(column.array for column in self._columns))

    @property
    def non_finite(self) -> list[Array]:
        """The rows that hold NaN, those with infinity, and those with its negative."""
        return [rows.array for rows in self._non_finite]

    @property
    def nbytes(self) -> int:
        own = sum(each.nbytes for each in (*self._columns, *self._non_finite)) + self.pyramid.nbytes
        return own + (self._by_time.nbytes if self._by_time else 0)

    def row_of(self, step: float) -> int:
        """The first at or after the step. NumPy's own search would convert the whole column for a float."""
        return bisect.bisect_left(self.points.steps, step, key=int)

    def add(self, new: Points) -> None:
        if not len(new.steps):
            return
        row = self.row_of(int(new.steps.min()))
        tail = in_order(Points.joined([self.points.rows(slice(row, None)), new]))
        if self._latest_counts:
            tail = tail.rows(np.append(tail.steps[1:] != tail.steps[:-1], True))
        self.replace_from(row, tail)

    def replace_from(self, row: int, tail: Points) -> None:
        for column, values in zip(self._columns, tail, strict=True):
            column.replace_from(row, values)
        for rows, test in zip(self._non_finite, _NON_FINITE, strict=True):
            rows.replace_from(int(rows.array.searchsorted(row)), row + np.flatnonzero(test(tail.values)))
        self.pyramid.update(self.points.values, row)
        times = self.points.times[max(row - 1, 0) :]
        self._times_rise &= bool((times[1:] >= times[:-1]).all())
        self._by_time = None

    def along(self, axis: Axis, stop: int) -> Track:
        """A track whose first ``stop`` rows are this one's, in the order of the axis."""
        if axis == "step" or self._times_rise:
            return self
        if self._by_time is None or len(self._by_time) != stop:
            self._by_time = Track()
            self._by_time.replace_from(0, self.points.rows(self.points.times[:stop].argsort(kind="stable")))
        return self._by_time


def in_order(points: Points) -> Points:
    """By step, then by time, then as given."""
    if (points.steps[1:] > points.steps[:-1]).all():
        return points
    return points.rows(np.lexsort((points.times, points.steps)))
