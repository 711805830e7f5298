"""The lowest value, the highest and the sum of any rows, in a time that hardly grows with their number."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mldiag.console.charts.arrays import Array, Growing

_FAN = 16
_CELLS_AT_ONCE = 1 << 14  # bounds the memory of building


class Cells(NamedTuple):
    """Each stands for the finite values of some rows. Where there are none, ``low`` is infinite."""

    low: Array
    low_row: Array
    high: Array
    high_row: Array
    total: Array


class Pyramid:
    """Level 0 is the values, which the caller keeps. A cell above stands for 16 of the level below."""

    def __init__(self) -> None:
        self._levels: list[list[Growing]] = []

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for level in self._levels for column in level)

    def update(self, values: Array, changed_from: int) -> None:
        first, count, below = changed_from // _FAN, len(values) // _FAN, 0
        while count:
            if below == len(self._levels):
                self._levels.append([Growing(kind) for kind in (float, np.int64, float, np.int64, float)])
            for start in range(first, count, _CELLS_AT_ONCE):
                at = np.arange(start * _FAN, min(start + _CELLS_AT_ONCE, count) * _FAN).reshape(-1, _FAN)
                cells = _fold(self._cells(values, below, at))
                for column, part in zip(self._levels[below], cells, strict=True):
                    column.replace_from(start, part)
            first, count, below = first // _FAN, count // _FAN, below + 1

    def over(self, values: Array, starts: Array, stops: Array) -> Cells:
        """A cell for each span of rows. A level gives the ragged ends, and leaves the middle to the next."""
        found: list[Cells] = []
        reach = np.arange(_FAN - 1)
        while not found or (starts < stops).any():
            left = np.minimum(-(-starts // _FAN) * _FAN, stops)
            right = np.maximum(stops // _FAN * _FAN, left)
            before, after = starts[:, None] + reach, right[:, None] + reach
            inside = np.hstack([before < left[:, None], after < stops[:, None]])
            at = np.where(inside, np.hstack([before, after]), 0)
            found.append(_fold(_only(self._cells(values, len(found), at), inside)))
            starts, stops = left // _FAN, right // _FAN
        return _fold(Cells(*map(np.column_stack, zip(*found, strict=True))))

    def _cells(self, values: Array, level: int, at: Array) -> Cells:
        if level:
            return Cells(*(column.array[at] for column in self._levels[level - 1]))
        chosen = values[at]
        return _only(Cells(chosen, at, chosen, at, chosen), np.isfinite(chosen))


def _only(cells: Cells, kept: Array) -> Cells:
    return cells._replace(
        low=np.where(kept, cells.low, np.inf),
        high=np.where(kept, cells.high, -np.inf),
        total=np.where(kept, cells.total, 0.0),
    )


def _fold(cells: Cells) -> Cells:
    """From a row of cells to one."""
    each = np.arange(len(cells.low))
    lowest, highest = (each, cells.low.argmin(axis=1)), (each, cells.high.argmax(axis=1))
    with np.errstate(over="ignore", invalid="ignore"):
        total = cells.total.sum(axis=1)
    return Cells(
        cells.low[lowest], cells.low_row[lowest], cells.high[highest], cells.high_row[highest], total
    )
