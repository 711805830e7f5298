"""Finds which step a host had reached at a given time."""

from __future__ import annotations

import bisect
import itertools
from array import array
from collections.abc import Iterable
from typing import NamedTuple

from mldiag.model import names
from mldiag.store.formats.chunk import StoredChunk

_MAX_POINTS_PER_CHUNK = 2000


class StepTimeline(NamedTuple):
    """The highest step reached at each of some times, in time order."""

    times: array[float]
    steps: array[int]

    def step_at(self, time: float) -> int | None:
        place = bisect.bisect_right(self.times, time)
        return self.steps[place - 1] if place else None


_EMPTY = StepTimeline(array("d"), array("q"))


def timeline_of(chunk: StoredChunk) -> StepTimeline:
    """Returns a chunk's steps. As in a status, they are the lowest rank's, and not a framework's own."""
    tables = list(chunk.tables())
    timed = any(table.group == names.TIMING for table in tables)
    groups = (names.USER, names.TIMING if timed else names.DETECTED_TIMING)
    counting = [table for table in tables if table.group in groups]
    rank = min((table.rank or 0 for table in counting), default=0)
    pairs: list[tuple[float, int]] = []
    for table in counting:
        if (table.rank or 0) == rank:
            stride = 1 + len(table.steps) // _MAX_POINTS_PER_CHUNK
            pairs += zip(table.times[::-stride], table.steps[::-stride], strict=True)
    if not pairs:
        # System samples still give the step during a long pause. They have 0 where it is unknown.
        samples = (zip(t.times, t.steps, strict=True) for t in tables if t.group == names.SYSTEM)
        pairs = [pair for pair in itertools.chain.from_iterable(samples) if pair[1]]
    return _from_pairs(pairs)


def joined(parts: Iterable[StepTimeline]) -> StepTimeline:
    return _from_pairs([pair for part in parts for pair in zip(*part, strict=True)])


def span_of(chunk: StoredChunk) -> tuple[float, float] | None:
    """Returns the first and last time in a chunk, or None if it is empty."""
    times = [entry.time for entry in chunk.log()]
    times += [end(table.times) for table in chunk.tables() if table.times for end in (min, max)]
    return (min(times), max(times)) if times else None


def _from_pairs(pairs: list[tuple[float, int]]) -> StepTimeline:
    if not pairs:
        return _EMPTY
    times, steps = zip(*sorted(pairs), strict=True)
    return StepTimeline(array("d", times), array("q", itertools.accumulate(steps, max)))
