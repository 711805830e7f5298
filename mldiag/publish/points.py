"""Chooses a writer's points for one console, and remembers how far it has come."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Iterator

from mldiag.model import names
from mldiag.publish.destination import Point
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.read.columns import Column
from mldiag.store.read.follow import Follower, Key, StepTimes, in_batches, keys_of, spread, whole
from mldiag.store.read.sources import shown_name
from mldiag.store.series import Arrays

_CHUNKS_AT_ONCE = 16
_HOST_AND_DEVICE = (names.HOST_STEP_TIME, names.DEVICE_STEP_TIME)


class NewPoints:
    """Rank 0's and the host's own, under the names that ``mldiag metrics`` shows, and at their positions.

    ``most`` is the number of points that one series takes from a chunk; more are thinned evenly.
    """

    def __init__(self, most: int) -> None:
        self._most, self._next_chunk, self._has_ended = most, 0, False
        self._follower, self._step_times = Follower(), dict[Key, StepTimes]()
        self._groups: dict[str, int] = {}  # of each name: the one that counts
        self._outdated: set[str] = set()
        self._newer: tuple[WriterChunks, int] | None = None
        self._points_at_hand: Iterator[Point] = iter(())

    def catch_up(self, chunks: WriterChunks, attempt_number: int) -> None:
        """Takes a newer status. Iterating then gives the points that have not been given."""
        self._newer = chunks, attempt_number

    def __iter__(self) -> NewPoints:
        return self

    def __next__(self) -> Point:
        """After a StoreError, the next ``catch_up`` goes on from there."""
        while (point := next(self._points_at_hand, None)) is None:
            if self._newer is None or self._has_ended:
                self._newer = None
                raise StopIteration
            self._points_at_hand, self._newer = self._read(*self._newer), None
        return point

    def _read(self, chunks: WriterChunks, attempt_number: int) -> Iterator[Point]:
        status = chunks.status
        has_ended = status.state(time.time()) != "running"
        is_whole = has_ended and self._next_chunk == 0
        if is_whole and status.outcome is None:  # it is lost, and may yet come back
            yield from self._whole(chunks, attempt_number, None)
            return
        numbers = range(max(self._next_chunk, chunks.first), 0 if is_whole else status.chunk_count)
        for batch in in_batches(chunks.each(numbers, keep=False), _CHUNKS_AT_ONCE):
            for _, chunk in batch:
                self._follower.correct(chunk)
            for number, chunk in batch:
                found, self._next_chunk = self._follower.columns(chunk), number + 1
                yield from self._of_chunk(status.writer, found, is_last=False)
        if status.outcome:
            yield from self._of_chunk(status.writer, {}, is_last=True)
            # What was sent cannot be taken back, but the right points can still be added.
            self._outdated |= {shown_name(key.group, key.name) for key in self._follower.outdated}
            if is_whole or self._outdated:
                yield from self._whole(chunks, attempt_number, None if is_whole else self._outdated)
            self._has_ended = True

    def _whole(self, chunks: WriterChunks, attempt_number: int, only: set[str] | None) -> Iterator[Point]:
        keys = [key for key in _counting(keys_of(chunks)) if only is None or key.name in only]
        for key, parts in whole(chunks, keys, attempt_number):
            for points in parts:
                yield from self._points(chunks.status.writer, key.name, points)

    def _of_chunk(self, writer: str, found: dict[Key, Column], is_last: bool) -> Iterator[Point]:
        for key in _counting([*found, *self._step_times]):
            order = names.GROUPS.index(key.group)
            if order > self._groups.setdefault(key.name, order):
                continue
            self._groups[key.name] = order
            if key in found:
                points = self._follower.placed(key, found[key])
            else:
                host, device = (found.get(key._replace(name=each)) for each in _HOST_AND_DEVICE)
                step_times = self._step_times.setdefault(key, StepTimes(key.group))
                points = step_times.take(host, device, is_last)
                self._outdated |= {key.name} if step_times.is_outdated else set()
            yield from self._points(writer, key.name, points)

    def _points(self, writer: str, name: str, points: Arrays) -> Iterator[Point]:
        own = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:12]
        previous, repeats = None, 0
        for row in spread(len(points.steps), self._most):
            step, at = points.steps[row], points.times[row]
            previous, repeats = (step, at), repeats + 1 if (step, at) == previous else 0
            yield Point(name, step, at, points.values[row], f"{writer}-{own}-{step}-{at!r}-{repeats}")


def _counting(keys: Iterable[Key]) -> list[Key]:
    """For each name, the key of the group that counts."""
    chosen: dict[str, Key] = {}
    for key in sorted((key for key in keys if not key.rank), key=lambda key: names.GROUPS.index(key.group)):
        name = shown_name(key.group, key.name)
        chosen.setdefault(name, key._replace(name=name))
    return list(chosen.values())
