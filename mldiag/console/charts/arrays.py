"""The NumPy containers that charts are built from."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
Axis = Literal["step", "time"]


class ChartPoints(NamedTuple):
    """Points as three parallel arrays."""

    steps: Array
    times: Array
    values: Array

    @classmethod
    def of(cls, steps: ArrayLike, times: ArrayLike, values: ArrayLike) -> ChartPoints:
        return cls(np.asarray(steps, np.int64), np.asarray(times, np.float64), np.asarray(values, np.float64))

    def rows(self, chosen: Array | slice) -> ChartPoints:
        return ChartPoints(self.steps[chosen], self.times[chosen], self.values[chosen])

    def along(self, axis: Axis) -> Array:
        return self.steps if axis == "step" else self.times


class GrowingArray:
    """An array whose tail can be replaced or extended in amortized constant time for each element."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._buffer: Array = np.empty(0, dtype)
        self.array = self._buffer

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    def replace_from(self, row: int, values: Array) -> None:
        size = row + len(values)
        if size > len(self._buffer):
            larger = np.empty(size + size // 4, self._buffer.dtype)
            larger[:row] = self._buffer[:row]
            self._buffer = larger
        self._buffer[row:size] = values
        self.array = self._buffer[:size]
