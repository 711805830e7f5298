"""Columns of points, and an array that grows at its end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
Axis = Literal["step", "time"]


class Points(NamedTuple):
    steps: Array
    times: Array
    values: Array

    @classmethod
    def of(cls, steps: ArrayLike, times: ArrayLike, values: ArrayLike) -> Points:
        return cls(np.asarray(steps, np.int64), np.asarray(times, np.float64), np.asarray(values, np.float64))

    @classmethod
    def joined(cls, parts: Sequence[Points]) -> Points:
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts else cls.of([], [], [])

    def rows(self, chosen: Array | slice) -> Points:
        return Points(self.steps[chosen], self.times[chosen], self.values[chosen])

    def along(self, axis: Axis) -> Array:
        return self.steps if axis == "step" else self.times


class Growing:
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
