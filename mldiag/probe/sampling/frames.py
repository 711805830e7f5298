"""Turns stacks into numbers that refer to a table, so that a sample is quick to take and to write."""

from __future__ import annotations

import os
from types import CodeType
from typing import Iterable

_OUTER_CALLS, _INNER_CALLS = 60, 60  # a deeper stack loses its middle


class FrameTable:
    """The distinct lines in the samples of one note."""

    def __init__(self) -> None:
        self._positions: dict[tuple[int, int], int] = {}  # hashing a code object is slow, unlike its id
        self._lines: list[tuple[CodeType, int]] = []

    def positions(self, calls: Iterable[tuple[CodeType, int]]) -> list[int]:
        """Returns the position of each call, and adds the new ones."""
        found, known, lines = [], self._positions, self._lines
        for call in calls:
            position = known.setdefault((id(call[0]), call[1]), len(lines))
            if position == len(lines):
                lines.append(call)
            found.append(position)
        del found[_OUTER_CALLS:-_INNER_CALLS]
        return found

    def copy(self, source: FrameTable, stack: list[int]) -> list[int]:
        """Returns this table's positions for a stack of another."""
        return self.positions(map(source._lines.__getitem__, stack))

    def as_json(self) -> list[tuple[str, int, str]]:
        return [(_full_path(code.co_filename), line, code.co_name) for code, line in self._lines]


def _full_path(file: str) -> str:
    """The agent reads the source, and may have another working directory."""
    try:
        return file if file.startswith(("/", "<")) else os.path.abspath(file)
    except OSError:  # the working directory has been deleted
        return file
