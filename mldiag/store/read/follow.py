"""Feeds a writer's points to the code that copies them elsewhere: TensorBoard's files and the publishers.

While a job runs, a ``Follower`` positions each chunk's points in constant memory. Points that it has returned
may later be moved, withdrawn or replaced. It marks those series as ``outdated``, and ``whole`` reads them
again as ``Run.series`` does.
"""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from mldiag.model import names
from mldiag.store.formats.chunk import StoredChunk
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.read.columns import Column
from mldiag.store.read.corrections import Corrections
from mldiag.store.read.positions import PassTracker
from mldiag.store.read.segments import Segment, joined, segments_of, step_time_stretches, stretch_of
from mldiag.store.read.series import SeriesReader, read_each
from mldiag.store.read.sources import AttemptChunks
from mldiag.store.series import LONGEST_COVERED_SPAN, Arrays

Item = TypeVar("Item")
_MEMORY_BUDGET = 16 << 20  # bytes; small, because this runs in the agent too


class Key(NamedTuple):
    """Identifies one of a writer's stored series."""

    group: str
    rank: int | None
    name: str


class Follower:
    """Takes a writer's chunks in order, and returns their points with positions in place of steps."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        """Starts from the beginning, or from the ``state`` of an earlier instance."""
        state = state or {}
        self.outdated = {Key(*key) for key in state.get("outdated", ())}
        self._passes = {Key(*key): PassTracker(**passes) for key, passes, _ in state.get("series", ())}
        self._newest: dict[Key, float] = {Key(*key): time for key, _, time in state.get("series", ())}
        self._corrections = Corrections(state.get("corrections", ()))

    @property
    def state(self) -> dict[str, Any]:
        """JSON data from which another instance can continue."""
        series = [[key, dataclasses.asdict(each), self._newest[key]] for key, each in self._passes.items()]
        return {"series": series, "outdated": list(self.outdated), "corrections": self._corrections.state}

    def correct(self, chunk: StoredChunk) -> None:
        """Learns a chunk's corrections. Call it for all available chunks before calling ``take`` for any."""
        for rank, name, correction in self._corrections.add(chunk.corrections()):
            for key in (Key(group, rank, name) for group in names.GROUPS if correction.concerns(group)):
                since = correction.value if correction.kind == names.WITHDRAWN else -math.inf
                if key in self._newest and self._newest[key] >= since:
                    self.outdated.add(key)

    def take(self, chunk: StoredChunk, groups: Sequence[str] = names.GROUPS) -> dict[Key, Arrays]:
        return {key: self.placed(key, column) for key, column in self.columns(chunk, groups).items()}

    def columns(self, chunk: StoredChunk, groups: Sequence[str] = names.GROUPS) -> dict[Key, Column]:
        """Returns a chunk's points, corrected and in order. ``placed`` then gives them positions."""
        columns: dict[Key, Column] = {}
        for table in chunk.tables():
            for name in table.columns if table.group in groups else ():
                if (key := Key(table.group, table.rank, name)) not in columns:
                    columns[key] = Column(name, table.group, table.rank)
                columns[key].append(self._corrections.apply(table, name)[0])
        columns = {key: column for key, column in columns.items() if column}
        for key, column in columns.items():
            column.order()
            is_late = column.times[0] < self._newest.get(key, -math.inf)
            # A late point may have changed the passes, so all later points count as late too.
            self._newest[key] = math.inf if is_late else column.times[-1]
            self._passes.setdefault(key, PassTracker())
            if is_late:
                self.outdated.add(key)
        return columns

    def placed(self, key: Key, column: Column) -> Arrays:
        passes, segments = self._passes[key], []
        for segment in segments_of(column):
            highest = passes.highest
            passes.begins_pass(stretch_of(segment), key.group)
            segments.append(segment._replace(offset=passes.offset))
            if highest is not None and segments[-1].first_position < highest:
                self.outdated.add(key)
        return joined(segments, by_position=True)


class StepTimeMerger:
    """Merges a follower's host and device step times. It holds back what a device time may still cover."""

    def __init__(self, group: str) -> None:
        self.is_outdated = False
        self._group, self._passes = group, PassTracker()
        # Each starts with the last point that the previous call sent, to continue from there.
        self._host, self._device = Column(names.HOST_STEP_TIME, group), Column(names.DEVICE_STEP_TIME, group)
        self._sent = {self._host: 0, self._device: 0}
        self._sent_until: int | None = None  # a position

    def take(self, host: Column | None, device: Column | None, is_last: bool) -> Arrays:
        for column, new in ((self._host, host), (self._device, device)):
            if new:
                column.append(new.points)
        stretches, segments = step_time_stretches(self._host, self._device), list[Segment]()
        if not stretches:
            return joined([])
        self.is_outdated |= len(stretches) > len(segments_of(self._host)) and bool(self._device)
        for stretch in stretches:
            if stretch is stretches[0] and self._passes.first is not None:
                stride = stretch.stride or self._passes.stride
                self._passes.begins_pass(stretch._replace(first_step=self._passes.previous), self._group)
                self._passes.stride = stride
            elif not self._passes.begins_pass(stretch, self._group) and stretch is not stretches[0]:
                self.is_outdated, self._sent_until = True, None
            segments += [segment._replace(offset=self._passes.offset) for segment in stretch.segments]
        last_device = next((p for p in reversed(stretches[-1].segments) if p.column is self._device), None)
        waiting = None
        if last_device and segments[-1].column is self._host and not is_last:
            is_near = segments[-1].last_step - last_device.last_step <= LONGEST_COVERED_SPAN
            waiting = segments.pop() if is_near else None
        points = joined(list(self._new(segments)), by_position=True)
        self._sent_until = points.steps[-1] if points.steps else self._sent_until
        self._carry_over(waiting, last_device)
        return points

    def _new(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        for segment in segments:
            rest = segment._replace(start=max(segment.start, self._sent[segment.column]))
            if rest.size > 0 and self._sent_until is not None:
                # Detects a device time that arrives after the host's times for its steps were sent.
                covers_from = rest.first_position if rest == segment else segment.first_position + 1
                self.is_outdated |= segment.column is self._device and covers_from <= self._sent_until
                rest = rest.split(self._sent_until)[1]
            if rest.size > 0:
                yield rest

    def _carry_over(self, waiting: Segment | None, last_device: Segment | None) -> None:
        size, sent = len(self._host), self._sent[self._host]
        first = waiting.start if waiting else max(size - 1, 0)
        host, device = Column(names.HOST_STEP_TIME, self._group), Column(names.DEVICE_STEP_TIME, self._group)
        host.append(joined([Segment(self._host, first, size)]))
        device.append(joined([last_device._replace(start=last_device.stop - 1)] if last_device else []))
        self._sent = {host: max(sent - first, 0) if waiting else len(host), device: len(device)}
        self._host, self._device = host, device


def keys_of(writer: WriterChunks) -> list[Key]:
    """Returns the keys of all series that a writer has stored."""
    tables = writer.contents.tables.items()
    found = (Key(group, rank, name) for name, own in tables for group, rank in own if group in names.GROUPS)
    return sorted(found, key=lambda key: (names.GROUPS.index(key.group), key.rank or 0, key.name))


def read_whole_series(
    writer: WriterChunks, keys: Sequence[Key], attempt_number: int = 1
) -> Iterator[tuple[Key, list[Arrays]]]:
    """Yields a writer's complete series, with positions in place of steps, split where the chunks end.

    In a timing group, ``step_time`` is the measured step time.
    """
    readers = (SeriesReader(key.name, key.rank, group=key.group) for key in keys)
    found = read_each(readers, [AttemptChunks(attempt_number, [writer])], _MEMORY_BUDGET)
    for key, (_, arrangement) in zip(keys, found, strict=True):
        yield key, _by_chunk(arrangement.kept)


def _by_chunk(kept: Sequence[Segment]) -> list[Arrays]:
    points = joined(kept, by_position=True)
    columns = {segment.column for segment in kept}
    ends = sorted(max((column.chunk_ends for column in columns), key=len, default=[]))
    times = points.times if len(columns) == 1 else list(itertools.accumulate(points.times, max))
    edges = [0, *(bisect.bisect_right(times, end) for end in ends[:-1]), len(times)]
    return [
        Arrays(points.steps[start:stop], points.times[start:stop], points.values[start:stop])
        for start, stop in itertools.pairwise(edges)
        if start < stop
    ]


def evenly_spaced_rows(count: int, most: int) -> Sequence[int]:
    """Returns at most ``most`` evenly spaced rows out of ``count``, including the first and the last."""
    return range(count) if count <= most else [row * (count - 1) // (most - 1) for row in range(most)]


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch
