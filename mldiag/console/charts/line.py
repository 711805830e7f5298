"""The points of one line, indexed for downsampling."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mldiag.console.charts.arrays import Array, Axis, ChartPoints, GrowingArray
from mldiag.console.charts.pyramid import MinMaxPyramid
from mldiag.store.series import Arrays

_NON_FINITE: tuple[Callable[[Array], Array], ...] = (np.isnan, np.isposinf, np.isneginf)


class ChartLine:
    """A line's points in order of position. An update costs time only for the points that change.

    It copies its points, unless it can ``borrow`` a whole column.
    """

    def __init__(self) -> None:
        self._columns = (GrowingArray(np.int64), GrowingArray(float), GrowingArray(float))
        self._origins = GrowingArray(np.int32)
        self._borrowed: Arrays | None = None
        self._non_finite = [GrowingArray(np.int64) for _ in _NON_FINITE]
        self._times_rise = True
        self._by_time: ChartLine | None = None
        self.pyramid = MinMaxPyramid()

    def __len__(self) -> int:
        return len(self.points.steps)

    @property
    def points(self) -> ChartPoints:
        if self._borrowed:
            return ChartPoints.of(*self._borrowed)  # not to be kept: an array cannot grow while it has a view
        return ChartPoints(*(column.array for column in self._columns))

    @property
    def origins(self) -> Array:
        """For each point, the number of the piece that it came from."""
        return np.broadcast_to(np.int32(0), len(self)) if self._borrowed else self._origins.array

    @property
    def non_finite(self) -> list[Array]:
        """The rows that hold NaN, those with infinity, and those with its negative."""
        return [rows.array for rows in self._non_finite]

    @property
    def nbytes(self) -> int:
        parts = (*self._columns, self._origins, *self._non_finite, self.pyramid, self._by_time)
        return sum(each.nbytes for each in parts if each is not None)

    @property
    def is_borrowing(self) -> bool:
        return self._borrowed is not None

    def borrow(self, points: Arrays, changed_from: int) -> None:
        self._borrowed = points
        self._index(changed_from)

    def replace_from(self, row: int, tail: ChartPoints, origins: Array) -> None:
        self._origins.replace_from(row, origins)
        for column, values in zip(self._columns, tail, strict=True):
            column.replace_from(row, values)
        self._index(row)

    def _index(self, row: int) -> None:
        tail = self.points.rows(slice(row, None))
        for rows, test in zip(self._non_finite, _NON_FINITE, strict=True):
            rows.replace_from(int(rows.array.searchsorted(row)), row + np.flatnonzero(test(tail.values)))
        self.pyramid.update(self.points.values, row)
        times = self.points.times[max(row - 1, 0) :]
        self._times_rise &= bool((times[1:] >= times[:-1]).all())
        self._by_time = None

    def along(self, axis: Axis) -> ChartLine:
        """Returns the same points in the order of the axis."""
        if axis == "step" or self._times_rise:
            return self
        if self._by_time is None:
            self._by_time, order = ChartLine(), self.points.times.argsort(kind="stable")
            self._by_time.replace_from(0, self.points.rows(order), self.origins[order])
        return self._by_time
