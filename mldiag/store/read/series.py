"""Reads one series of a run, once or repeatedly while the run goes on."""

from __future__ import annotations

import bisect
import collections
import itertools
import math
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence

from mldiag.model import names
from mldiag.store.attempts import made_steps
from mldiag.store.profiles import profiled
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.read.columns import Column, fill
from mldiag.store.read.positions import Arrangement, AttemptPoints, arrange
from mldiag.store.read.segments import Segment, Stretch, joined, segments_of, step_time_stretches, stretch_of
from mldiag.store.read.sources import AttemptChunks, ColumnSource, sources_of
from mldiag.store.series import SPEEDS, Arrays, Series

_MEMORY_BUDGET = 64 << 20


class SeriesReader:
    """Reads one series, and keeps its columns so that a later ``read`` decodes only new chunks.

    It is not thread-safe.
    """

    def __init__(
        self, name: str, rank: int | None = None, host: str | None = None, group: str | None = None
    ) -> None:
        self.name, self._rank, self._host, self._group = name, rank, host, group
        self.sources: dict[int, ColumnSource] = {}  # by attempt number; empty if there is no such series
        self._columns: dict[Hashable, Column] = {}
        self._used: set[Hashable] = set()
        self._arranged: tuple[object, Arrangement] | None = None

    @property
    def nbytes(self) -> int:
        segments = len(self._arranged[1].kept) + len(self._arranged[1].replaced) if self._arranged else 0
        return 200 * segments + sum(column.nbytes for column in self._columns.values())

    @property
    def is_measured(self) -> bool:
        """Whether it is step time as mldiag measured it, in every attempt."""
        return all(self.name not in source.columns for source in self.sources.values())

    def select(self, attempts: Sequence[AttemptChunks]) -> list[tuple[Column, Sequence[WriterChunks]]]:
        """Chooses the columns of the series, and returns them in the form that ``fill`` takes."""
        found = sources_of(attempts, self.name, self._rank, self._host, self._group)
        self.sources, self._used = {source.attempt.number: source for source in found}, set()
        return [(self._column(each, name), each.writers) for each in found for name in sorted(each.columns)]

    def read(self, attempts: Sequence[AttemptChunks]) -> Arrangement:
        """Returns the series' points. The result is the same object for as long as nothing changes."""
        wanted = self.select(attempts)
        fill(wanted)
        sources = list(self.sources.values())
        resumed = [self._resumed_at(source, is_first=source is sources[0]) for source in sources]
        stepped = [made_steps([writer.status for writer in source.attempt.writers]) for source in sources]
        self._columns = {key: self._columns[key] for key in self._used}
        sizes = [(column, len(column), len(column.edits), column.nbytes) for column, _ in wanted]
        state = (list(self.sources), sizes, resumed, stepped)
        if self._arranged is None or self._arranged[0] != state:
            self._arranged = state, arrange(map(self._attempt_points, sources, resumed, stepped))
        return self._arranged[1]

    def arrays(self, attempts: Sequence[AttemptChunks]) -> Arrays:
        """Returns the points as arrays. They may be the reader's own, so do not use it afterwards."""
        wanted = self.select(attempts)
        if len(wanted) == 1 and list(self.sources) == [1] and wanted[0][0].group == names.USER:
            fill(wanted)  # nothing can have replaced or moved a point, so its steps need no search
            return wanted[0][0].points
        return joined(self.read(attempts).kept)

    def series(self, attempts: Sequence[AttemptChunks]) -> Series:
        arrangement = self.read(attempts)
        return self._series(arrangement.kept, self._series(arrangement.replaced))

    def timing_of(self, segment: Segment) -> str:
        return "device" if segment.column.name == names.DEVICE_STEP_TIME else "host"

    def profiled_of(self, attempt: int, steps: Iterable[int]) -> list[bool]:
        source = self.sources[attempt]
        captures = [capture for writer in source.attempt.writers for capture in writer.status.captures]
        return profiled(steps, source.rank or 0, captures) if captures else [False for _ in steps]

    def _series(self, segments: Sequence[Segment], replaced: Series | None = None) -> Series:
        timing = slowed = None
        if self.is_measured:
            timing = [each for segment in segments for each in [self.timing_of(segment)] * segment.size]
        if self.name in SPEEDS:
            slowed = []
            for attempt, own in itertools.groupby(segments, lambda segment: segment.attempt):
                slowed += self.profiled_of(attempt, itertools.chain.from_iterable(p.steps for p in own))
        return _as_series(self.name, segments, replaced, timing, slowed)

    def _column(self, source: ColumnSource, name: str) -> Column:
        key = (source.attempt.number, source.host, source.group, source.rank, name)
        self._used.add(key)
        if key not in self._columns:
            self._columns[key] = Column(name, source.group, source.rank)
        return self._columns[key]

    def _attempt_points(
        self, source: ColumnSource, resumed_at: tuple[int, int] | None, has_steps: bool
    ) -> AttemptPoints:
        columns = [self._column(source, name) for name in sorted(source.columns)]
        if len(columns) > 1:
            device, host = columns
            stretches = step_time_stretches(host, device)
        else:
            stretches = list(map(stretch_of, segments_of(columns[0])))
        if resumed_at:
            stretches[0] = _with_baseline_moved(stretches[0], *resumed_at)
        rolled_back = [
            segment for each in columns if each.rolled_back for segment in segments_of(each.rolled_back)
        ]
        return AttemptPoints(source.attempt.number, source.group, stretches, rolled_back, has_steps)

    def _resumed_at(self, source: ColumnSource, is_first: bool) -> tuple[int, int] | None:
        """Returns the step at which a retry's loop resumed, and the number of earlier points at step 0.

        The probe corrects its own points. This is for system samples and for stores of format 1.
        """
        is_system = source.group == names.SYSTEM
        if self.name not in source.columns or not (not is_first if is_system else _may_have_baseline(source)):
            return None
        column = self._column(source, self.name)
        loops = sources_of([source.attempt], names.HOST_STEP_TIME, source.rank, source.host)
        if not (loops and column and column.steps[0] == 0):
            return None
        timed = self._column(loops[0], names.HOST_STEP_TIME)
        fill([(timed, loops[0].writers)])
        # A loop that reports every hundredth step from 0 has its first time at step 100.
        if not timed or timed.steps[0] <= (timed.steps[1] - timed.steps[0] if len(timed) > 1 else 1):
            return None
        step, count = timed.steps[0], segments_of(column)[0].split(1)[0].size
        if not is_system:
            count = bisect.bisect_left(column.times, timed.times[0], hi=count)
            since = timed.times[0] - column.times[count - 1]
            if not count or math.isclose(step * timed.values[0], since, rel_tol=0.01):
                return None  # the first time is the mean since step 0, which was therefore a real step
        return step, count


def read_each(
    readers: Iterable[SeriesReader], attempts: Sequence[AttemptChunks], room: float = _MEMORY_BUDGET
) -> Iterator[tuple[SeriesReader, Arrangement]]:
    """Reads many series of a run. One pass over the chunks serves them all, up to ``room`` bytes."""
    waiting = collections.deque(readers)
    fill([column for reader in waiting for column in reader.select(attempts)], room)
    while waiting:
        reader = waiting.popleft()  # frees its columns once the caller is done with them
        yield reader, reader.read(attempts)


def _may_have_baseline(source: ColumnSource) -> bool:
    """Returns whether it is a retry of format 1, which left points from before the loop at step 0."""
    is_old = all(writer.status.last_steps is None for writer in source.writers)
    return is_old and source.attempt.number > 1 and source.group in (names.USER, *names.TIMING_GROUPS)


def _with_baseline_moved(stretch: Stretch, step: int, count: int) -> Stretch:
    (segment,) = stretch.segments
    rest = segment._replace(start=count)
    step = min(step, rest.first_step) if rest.size else step
    segments = [segment._replace(stop=count, shift=step), *([rest] if rest.size else [])]
    return Stretch(segments, step, segments[-1].last_step, stretch.stride if rest.size > 1 else 0)


def _as_series(
    name: str,
    segments: Sequence[Segment],
    replaced: Series | None = None,
    timing: list[str] | None = None,
    slowed: list[bool] | None = None,
) -> Series:
    points, positions = joined(segments), []
    if any(segment.offset for segment in segments):
        positions = [position for segment in segments for position in segment.positions]
    columns = points.steps.tolist(), points.times.tolist(), points.values.tolist()
    return Series(name, *columns, timing, slowed, positions, replaced)


def arrange_given(parts: Iterable[tuple[int, Series]]) -> Arrangement:
    """Arranges points that are not in chunks, such as a log-based metric's, given by attempt number."""
    found = []
    for attempt, part in parts:
        column = Column(part.name, names.USER)
        column.append(Arrays(array("q", part.steps), array("d", part.times), array("d", part.values)))
        found.append(AttemptPoints(attempt, names.USER, list(map(stretch_of, segments_of(column)))))
    return arrange(found)


def series_of(name: str, arrangement: Arrangement) -> Series:
    return _as_series(name, arrangement.kept, _as_series(name, arrangement.replaced))
