"""Decodes a source's columns into a track, taking each chunk once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from mldiag.console.curves.arrays import Array, Points
from mldiag.console.curves.chunks import Chunks, Writer
from mldiag.console.curves.sources import Source
from mldiag.console.curves.track import Track, in_order
from mldiag.model.names import DEVICE_STEP_TIME, HOST_STEP_TIME
from mldiag.store.series import LATEST_COUNTS, LONGEST_COVERED_SPAN

_POINTS_AT_ONCE = 1 << 20
_PIECES_AT_ONCE = 1 << 15
_TRACK_BYTES = 5000  # its Python objects


class Line:
    def __init__(self, source: Source) -> None:
        self.group, self.rank = source.group, source.rank
        self.stored = {column: Track(source.group in LATEST_COUNTS) for column in source.columns}
        self.track = Track() if len(self.stored) > 1 else next(iter(self.stored.values()))
        self.taken = dict.fromkeys(source.writers, 0)  # how many chunks of each writer

    @property
    def nbytes(self) -> int:
        return sum(track.nbytes + _TRACK_BYTES for track in {self.track, *self.stored.values()})

    def add(self, new: Mapping[str, Points]) -> None:
        for column, points in new.items():
            self.stored[column].add(points)
        firsts = [int(points.steps.min()) for points in new.values() if len(points.steps)]
        if firsts and len(self.stored) > 1:
            self._join_step_times(min(firsts) - LONGEST_COVERED_SPAN)

    def device_timed(self, steps: Array) -> Array:
        device = self.stored.get(DEVICE_STEP_TIME, Track()).points.steps
        return device.searchsorted(steps) < device.searchsorted(steps, "right")

    def _join_step_times(self, since: int) -> None:
        """A device time stands for the host's times since the previous one, unless that is long ago."""

        def tail(column: str, step: int) -> Points:
            return self.stored[column].points.rows(slice(self.stored[column].row_of(step), None))

        host = tail(HOST_STEP_TIME, since)
        covered = _covered(host.steps, tail(DEVICE_STEP_TIME, since - LONGEST_COVERED_SPAN).steps)
        joined = Points.joined([host.rows(~covered), tail(DEVICE_STEP_TIME, since)])
        self.track.replace_from(self.track.row_of(since), in_order(joined))


def _covered(steps: Array, device: Array) -> Array:
    if not len(device):
        return np.zeros(len(steps), bool)
    at = device.searchsorted(steps)
    before, after = device[np.maximum(at - 1, 0)], device[np.minimum(at, len(device) - 1)]
    between = (before < steps) & (steps < after) & ((after - before).view(np.uint64) <= LONGEST_COVERED_SPAN)
    covered: Array = between | (after == steps)
    return covered


def catch_up(chunks: Chunks, writer: Writer, lines: Sequence[Line], room: float = math.inf) -> None:
    """One pass over the chunks serves all the lines. It stops early once they fill ``room`` bytes."""
    key, held = writer.key, writer.contents.chunks
    lines = [line for line in lines if line.taken.get(key, len(held)) < len(held)]
    takers: dict[tuple[str, int | None, str], list[Line]] = {}
    for line in lines:
        for column in line.stored:
            takers.setdefault((line.group, line.rank, column), []).append(line)
    wanted = frozenset(column for _, _, column in takers)
    pending: dict[Line, dict[str, list[Points]]] = {}

    def settle(taken: int) -> None:
        for line in lines:
            line.add({column: Points.joined(parts) for column, parts in pending.pop(line, {}).items()})
            line.taken[key] = max(line.taken[key], taken)

    first = min((line.taken[key] for line in lines), default=len(held))
    numbers = [number for number in range(first, len(held)) if not wanted.isdisjoint(held[number])]
    points = pieces = 0
    for number, chunk in chunks.read(writer, numbers):
        for table in chunk.tables(wanted):
            for column, values in table.columns.items():
                for line in takers.get((table.group, table.rank, column), ()):
                    if number >= line.taken[key]:
                        piece = Points.of(table.steps, table.times, values)
                        pending.setdefault(line, {}).setdefault(column, []).append(piece)
                        points, pieces = points + len(values), pieces + 1
        if points > _POINTS_AT_ONCE or pieces > _PIECES_AT_ONCE:
            settle(number + 1)
            points = pieces = 0
            if sum(line.nbytes for line in lines) > room:
                return
    settle(len(held))
