"""Decodes stored columns into arrays in the order recorded. An update decodes only the new chunks."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from mldiag.store.read.chunks import WriterChunks
from mldiag.store.read.corrections import Corrections, rows_of
from mldiag.store.series import LONGEST_COVERED_SPAN, Arrays

_BLOCK = 2048
_POINTS_BETWEEN_CHECKS = 1 << 20
_OWN_BYTES = 1500  # a column's Python objects


class Column:
    """The points of one name, group and rank in one attempt, with corrections applied."""

    def __init__(self, name: str, group: str, rank: int | None = None) -> None:
        self.name, self.group, self.rank = name, group, rank
        self.edits: list[int] = []  # for each change to existing points, the first row affected
        self._clear()

    def _clear(self) -> None:
        self.steps, self.times, self.values = array("q"), array("d"), array("d")
        self.rolled_back: Column | None = None  # the points that a correction has replaced
        self.chunk_ends = array("d")  # for each chunk that held some points, the time of its last
        self._ordered = 0
        self._breaks, self._gaps = _RowIndex(), _RowIndex()
        self._taken: dict[Hashable, tuple[int, int]] = {}  # by writer: the chunks read, and the corrections

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def nbytes(self) -> int:
        return _OWN_BYTES + 26 * len(self) + (self.rolled_back.nbytes if self.rolled_back else 0)

    @property
    def points(self) -> Arrays:
        return Arrays(self.steps, self.times, self.values)

    def append(self, points: Arrays, rolled_back: Arrays | None = None) -> None:
        """Adds points at the end. Call ``order`` afterwards."""
        self.steps.extend(points.steps)
        self.times.extend(points.times)
        self.values.extend(points.values)
        if rolled_back and rolled_back.steps:
            self.rolled_back = self.rolled_back or Column(self.name, self.group, self.rank)
            self.rolled_back.append(rolled_back)

    def order(self) -> None:
        """Sorts the new points in by time. Points with the same time keep their stored order."""
        old, times = self._ordered, self.times
        if next(_descents(times, max(old - 1, 0)), None):
            first = bisect.bisect_right(times, min(times[old:]), hi=old)
            tail = rows_of(self.points, sorted(range(first, len(times)), key=times.__getitem__))
            self.steps[first:], self.times[first:], self.values[first:] = tail
            if first < old:
                self.edits.append(first)
                self._breaks.forget_from(first)
                self._gaps.forget_from(first)
        self._ordered = len(times)
        if self.rolled_back:
            self.rolled_back.order()

    def breaks(self) -> list[int]:
        """Returns the rows whose step is lower than the one before."""
        return self._breaks.extended(_descents(self.steps, self._breaks.last_seen), len(self))

    def gaps(self) -> list[int]:
        """Returns the rows that are too many steps after the one before for a device time to cover them."""
        first = self._gaps.last_seen
        distances = map(operator.sub, self.steps[first + 1 :], self.steps[first:])
        found = itertools.compress(itertools.count(first + 1), map(LONGEST_COVERED_SPAN.__lt__, distances))
        return self._gaps.extended(found, len(self))

    def with_rolled_back(self) -> Arrays:
        """Returns every recorded point, including those that were rolled back."""
        if not self.rolled_back:
            return self.points
        both = Column(self.name, self.group, self.rank)
        both.append(self.rolled_back.points)
        both.append(self.points)
        both.order()
        return both.points


class _RowIndex:
    """The rows found so far in a growing column, so that a search covers only the new rows."""

    def __init__(self) -> None:
        self._rows: list[int] = []
        self.last_seen = 0

    def extended(self, rows: Iterable[int], size: int) -> list[int]:
        self._rows += rows
        self.last_seen = max(size - 1, 0)
        return self._rows

    def forget_from(self, row: int) -> None:
        del self._rows[bisect.bisect_left(self._rows, row) :]
        self.last_seen = min(self.last_seen, max(row - 1, 0))


def _descents(numbers: array[Any], first: int) -> Iterator[int]:
    # In blocks, so that few numbers are objects at a time. Sorting is the quickest test of order.
    for at in range(first, len(numbers) - 1, _BLOCK):
        block = numbers[at : at + _BLOCK + 1].tolist()
        if block != sorted(block):
            yield from itertools.compress(itertools.count(at + 1), map(operator.gt, block, block[1:]))


def fill(wanted: Iterable[tuple[Column, Sequence[WriterChunks]]], room: float = math.inf) -> None:
    """Brings columns up to date, in one pass over each writer's new chunks.

    It stops early once the columns take ``room`` bytes. Another call continues from there.
    """
    by_writer: dict[Hashable, tuple[WriterChunks, list[Column]]] = {}
    for column, writers in wanted:
        counts = {each.key: len(each.contents.corrected_in.get(column.name, ())) for each in writers}
        if any(taken[1] != counts.get(key) for key, taken in column._taken.items()):
            column._clear()  # a new correction may concern any of its points
            column.edits.append(0)
        for writer in writers:
            if column._taken.setdefault(writer.key, (0, counts[writer.key]))[0] < len(writer.contents.chunks):
                by_writer.setdefault(writer.key, (writer, []))[1].append(column)
    for writer, columns in sorted(by_writer.values(), key=lambda each: each[0].status.started_at):
        try:
            is_complete = _fill_from(writer, columns, room)
        finally:
            for column in columns:
                column.order()
        if not is_complete:
            return
        room -= sum(column.nbytes for column in columns)


def _fill_from(writer: WriterChunks, columns: Sequence[Column], room: float) -> bool:
    """Appends one writer's new points to the columns. Returns False if it ran out of ``room``."""
    key, contents, count = writer.key, writer.contents, len(writer.contents.chunks)
    by_series: dict[tuple[str, int | None, str], list[Column]] = {}
    for column in columns:
        by_series.setdefault((column.group, column.rank, column.name), []).append(column)
    names = frozenset(column.name for column in columns)
    corrections = corrections_of(writer, names)
    first = min(column._taken[key][0] for column in columns)
    numbers = [number for number in range(first, count) if not names.isdisjoint(contents.chunks[number])]
    reached, unchecked = first, 0
    try:
        for number, chunk in writer.each(numbers):
            ends: dict[Column, float] = {}
            for table in chunk.tables(names):
                for name in table.columns if table.times else ():
                    for column in by_series.get((table.group, table.rank, name), ()):
                        if number >= column._taken[key][0]:
                            column.append(*corrections.apply(table, name))
                            ends[column] = max(table.times[-1], ends.get(column, -math.inf))
                            unchecked += len(table.times)
            for column, end in ends.items():
                column.chunk_ends.append(end)
            reached = number + 1
            if unchecked > _POINTS_BETWEEN_CHECKS:
                if sum(column.nbytes for column in columns) > room:
                    return False
                unchecked = 0
        reached = count
        return True
    finally:  # also when the store fails midway, so that no point is taken twice
        for column in columns:
            column._taken[key] = (max(reached, column._taken[key][0]), column._taken[key][1])


def corrections_of(writer: WriterChunks, names: frozenset[str]) -> Corrections:
    corrections, corrected_in = Corrections(), writer.contents.corrected_in
    for _, chunk in writer.each(sorted({number for name in names for number in corrected_in.get(name, ())})):
        corrections.add(chunk.corrections(names))
    return corrections
