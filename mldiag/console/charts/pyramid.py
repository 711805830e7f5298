"""Finds the minimum, maximum and sum of any range of rows in logarithmic time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mldiag.console.charts.arrays import Array, GrowingArray

_FAN = 16
_CELLS_AT_ONCE = 1 << 14  # bounds the memory of building


class RangeStats(NamedTuple):
    """Statistics of the finite values in some ranges of rows. If a range has none, ``low`` is infinite."""

    low: Array
    low_row: Array
    high: Array
    high_row: Array
    total: Array


class MinMaxPyramid:
    """Levels of cells that each summarize 16 of the level below. Level 0 is the caller's values."""

    def __init__(self) -> None:
        self._levels: list[list[GrowingArray]] = []

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for level in self._levels for column in level)

    def update(self, values: Array, changed_from: int) -> None:
        first, count, below = changed_from // _FAN, len(values) // _FAN, 0
        while count:
            if below == len(self._levels):
                self._levels.append(
                    [GrowingArray(kind) for kind in (float, np.int64, float, np.int64, float)]
                )
            for start in range(first, count, _CELLS_AT_ONCE):
                at = np.arange(start * _FAN, min(start + _CELLS_AT_ONCE, count) * _FAN).reshape(-1, _FAN)
                cells = _fold(self._cells(values, below, at))
                for column, part in zip(self._levels[below], cells, strict=True):
                    column.replace_from(start, part)
            first, count, below = first // _FAN, count // _FAN, below + 1

    def over(self, values: Array, starts: Array, stops: Array) -> RangeStats:
        """Returns statistics for each range. A level covers the ragged ends, and the next the middle."""
        found: list[RangeStats] = []
        reach = np.arange(_FAN - 1)
        while not found or (starts < stops).any():
            left = np.minimum(-(-starts // _FAN) * _FAN, stops)
            right = np.maximum(stops // _FAN * _FAN, left)
            before, after = starts[:, None] + reach, right[:, None] + reach
            inside = np.hstack([before < left[:, None], after < stops[:, None]])
            at = np.where(inside, np.hstack([before, after]), 0)
            found.append(_fold(_only(self._cells(values, len(found), at), inside)))
            starts, stops = left // _FAN, right // _FAN
        return _fold(RangeStats(*map(np.column_stack, zip(*found, strict=True))))

    def _cells(self, values: Array, level: int, at: Array) -> RangeStats:
        if level:
            return RangeStats(*(column.array[at] for column in self._levels[level - 1]))
        chosen = values[at]
        return _only(RangeStats(chosen, at, chosen, at, chosen), np.isfinite(chosen))


def _only(cells: RangeStats, kept: Array) -> RangeStats:
    return cells._replace(
        low=np.where(kept, cells.low, np.inf),
        high=np.where(kept, cells.high, -np.inf),
        total=np.where(kept, cells.total, 0.0),
    )


def _fold(cells: RangeStats) -> RangeStats:
    """Combines each row of cells into one cell."""
    each = np.arange(len(cells.low))
    lowest, highest = (each, cells.low.argmin(axis=1)), (each, cells.high.argmax(axis=1))
    with np.errstate(over="ignore", invalid="ignore"):
        total = cells.total.sum(axis=1)
    return RangeStats(
        cells.low[lowest], cells.low_row[lowest], cells.high[highest], cells.high_row[highest], total
    )
