"""Gives a writer's points to whoever copies them elsewhere: TensorBoard's files and the publishers.

While a job runs, a ``Follower`` places each chunk's points in constant memory. What it has handed out may
turn out to be moved, withdrawn or replaced; it notes those series as ``outdated``, and ``whole`` reads them
as ``Run.series`` does.
"""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mldiag.model import names
from mldiag.store.chunk import StoredChunk
from mldiag.store.read.arrangement import Passes
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.read.columns import Column
from mldiag.store.read.corrections import Corrections
from mldiag.store.read.pieces import Piece, joined, pieces_of, step_time_stretches, stretch_of
from mldiag.store.read.series import SeriesReader, read_each
from mldiag.store.read.sources import AttemptChunks
from mldiag.store.series import LONGEST_COVERED_SPAN, Arrays

_ROOM_FOR_A_PASS = 16 << 20  # bytes: this runs in the agent too


class Key(NamedTuple):
    group: str
    rank: int | None
    name: str


class Follower:
    """Takes a writer's chunks in order. In the points that it gives, ``steps`` holds the positions."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        """``state`` is that of an earlier one, to go on from there."""
        state = state or {"series": [], "outdated": []}
        self.outdated = {Key(*key) for key in state["outdated"]}
        self._passes = {Key(*key): Passes(**passes) for key, passes, _ in state["series"]}
        self._newest: dict[Key, float] = {Key(*key): time for key, _, time in state["series"]}
        self._corrections = Corrections()

    @property
    def state(self) -> dict[str, Any]:
        """As JSON data."""
        series = [[key, dataclasses.asdict(each), self._newest[key]] for key, each in self._passes.items()]
        return {"series": series, "outdated": list(self.outdated)}

    def correct(self, chunk: StoredChunk) -> None:
        """Call it before ``take``; for several chunks that are at hand, before taking the first."""
        for rank, name, correction in self._corrections.add(chunk.corrections()):
            for key in (Key(group, rank, name) for group in names.GROUPS if correction.concerns(group)):
                since = correction.value if correction.kind == names.WITHDRAWN else -math.inf
                if key in self._newest and self._newest[key] >= since:
                    self.outdated.add(key)

    def take(self, chunk: StoredChunk) -> dict[Key, Arrays]:
        columns: dict[Key, Column] = {}
        for table in chunk.tables():
            for name in table.columns if table.group in names.GROUPS else ():
                if (key := Key(table.group, table.rank, name)) not in columns:
                    columns[key] = Column(name, table.group, table.rank)
                columns[key].append(self._corrections.apply(table, name)[0])
        return {key: self._placed(key, column) for key, column in columns.items() if column}

    def _placed(self, key: Key, column: Column) -> Arrays:
        column.order()
        passes, pieces = self._passes.setdefault(key, Passes()), []
        newest = self._newest.get(key, -math.inf)
        if column.times[0] < newest:
            self.outdated.add(key)
        self._newest[key] = max(newest, column.times[-1])
        for piece in pieces_of(column):
            goes_back = passes.first is not None and piece.first_step < passes.previous
            if not passes.begins_pass(stretch_of(piece), key.group) and goes_back:
                self.outdated.add(key)
            pieces.append(piece._replace(offset=passes.offset))
        return column.points if len(pieces) == 1 and not passes.offset else joined(pieces, by_position=True)


class StepTimes:
    """Merges the host and device times that a follower gives. It holds back what a device time may cover."""

    def __init__(self) -> None:
        self.is_outdated = False
        self._host, self._device = _empty(names.HOST_STEP_TIME), _empty(names.DEVICE_STEP_TIME)
        self._given_host_until = -math.inf

    def take(self, host: Arrays | None, device: Arrays | None, is_last: bool) -> Arrays:
        given = len(self._device)  # the previous device time, which begins the next span
        for column, points in ((self._host, host), (self._device, device)):
            if points:
                column.append(points)
        if device:
            covers_from = device.steps[0]
            if given and covers_from - self._device.steps[0] <= LONGEST_COVERED_SPAN:
                covers_from = self._device.steps[0]
            self.is_outdated |= covers_from <= self._given_host_until
        pieces = [piece for each in step_time_stretches(self._host, self._device) for piece in each.pieces]
        pieces = [p._replace(start=max(p.start, given)) if p.column is self._device else p for p in pieces]
        pieces = [piece for piece in pieces if piece.size]
        waiting = _empty(names.HOST_STEP_TIME)
        if pieces and pieces[-1].column is self._host and self._device and not is_last:
            before, after = pieces[-1].split(self._device.steps[-1])
            if after.size and after.last_step - self._device.steps[-1] <= LONGEST_COVERED_SPAN:
                waiting.append(joined([after]))
                pieces[-1:] = [before] if before.size else []
        for piece in pieces:
            self._given_host_until = piece.last_step if piece.column is self._host else self._given_host_until
        previous = _empty(names.DEVICE_STEP_TIME)
        if count := len(self._device):
            previous.append(joined([Piece(self._device, count - 1, count)]))
        self._host, self._device = waiting, previous
        return joined(pieces)


def _empty(name: str) -> Column:
    return Column(name, names.TIMING)


def keys_of(writer: WriterChunks) -> list[Key]:
    """Those of all its stored columns."""
    tables = writer.contents.tables.items()
    found = (Key(group, rank, name) for name, own in tables for group, rank in own if group in names.GROUPS)
    return sorted(found, key=lambda key: (names.GROUPS.index(key.group), key.rank or 0, key.name))


def whole(
    writer: WriterChunks, keys: Sequence[Key], attempt_number: int = 1
) -> Iterator[tuple[Key, list[Arrays]]]:
    """A writer's series as they stand, with positions for steps, each cut where its chunks end.

    In a timing group, ``step_time`` is the measured one.
    """
    readers = (SeriesReader(key.name, key.rank, group=key.group) for key in keys)
    found = read_each(readers, [AttemptChunks(attempt_number, [writer])], _ROOM_FOR_A_PASS)
    for key, (_, arrangement) in zip(keys, found, strict=True):
        yield key, _by_chunk(arrangement.kept)


def _by_chunk(kept: Sequence[Piece]) -> list[Arrays]:
    points = joined(kept, by_position=True)
    columns = {piece.column for piece in kept}
    ends = sorted(max((column.chunk_ends for column in columns), key=len, default=[]))
    times = points.times if len(columns) == 1 else list(itertools.accumulate(points.times, max))
    edges = [0, *(bisect.bisect_right(times, end) for end in ends[:-1]), len(times)]
    return [
        Arrays(points.steps[start:stop], points.times[start:stop], points.values[start:stop])
        for start, stop in itertools.pairwise(edges)
        if start < stop
    ]


def spread(count: int, most: int) -> Sequence[int]:
    """At most so many rows, evenly apart, with the first and the last."""
    return range(count) if count <= most else [row * (count - 1) // (most - 1) for row in range(most)]


def in_batches(
    chunks: Iterable[tuple[int, StoredChunk]], size: int
) -> Iterator[list[tuple[int, StoredChunk]]]:
    rest = iter(chunks)
    while batch := list(itertools.islice(rest, size)):
        yield batch
