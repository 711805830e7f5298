"""Builds the exported table that has one row for each point."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.export.cells import as_type, column_types, flattened
from mldiag.logs import LogMetrics
from mldiag.model.errors import NotFoundError
from mldiag.store.read.positions import Arrangement
from mldiag.store.read.segments import joined
from mldiag.store.read.series import SeriesReader, read_each
from mldiag.store.read.sources import ColumnSource, recorders_of
from mldiag.store.run import Run

CELLS_IN_A_BATCH = 1_000_000
_BATCH = 65_536
_POINT_COLUMNS: dict[str, type] = {
    "run_id": str,
    "run_name": str,
    "metric": str,
    "step": int,
    "time": float,
    "value": float,
    "rank": int,
    "attempt": int,
    "host": str,
    "replaced": bool,
}


@dataclass(frozen=True)
class ExportTable:
    """Typed columns, with rows that are produced in batches."""

    columns: Mapping[str, type]  # str, int, float or bool; any cell may be None
    batches: Iterable[Sequence[Sequence[Any]]]  # each holds some rows, column by column


@dataclass(frozen=True)
class Selection:
    """Chooses the points to export. By default, those of all metrics, ranks, hosts and attempts."""

    names: Sequence[str] = ()
    rank: int | None = None
    host: str | None = None
    attempt: str | None = None


def points_table(
    runs: Iterable[Run], selection: Selection, log_metrics: Callable[[Run], LogMetrics | None]
) -> ExportTable:
    """Returns a table of the points of ``runs``, which should be snapshots.

    Reading its batches raises NotFoundError for a name that no run has.
    """

    def batches() -> Iterator[Sequence[Sequence[Any]]]:
        missing: dict[str, Run] = {}
        found = set()
        for run in runs:
            missing = dict.fromkeys(selection.names, run) | missing
            for name, arrangement, sources in _series(run, selection, log_metrics(run)):
                found.add(name)
                yield from _rows((run.id, run.name, name), arrangement, sources)
        for name in selection.names:
            if name not in found:
                raise missing[name].no_such_series(name)
        if not found and selection.rank is not None:
            raise NotFoundError(f"Rank {selection.rank} recorded nothing. `mldiag show RUN` lists the ranks.")

    return ExportTable(_POINT_COLUMNS, batches())


def with_config(points: ExportTable, runs: Iterable[Run]) -> ExportTable:
    """Adds to a table of points a column for each config key of their runs."""
    configs = {run.id: dict(flattened("config", run.config)) for run in runs}
    added = column_types(configs.values())
    size = 1 + CELLS_IN_A_BATCH // (len(points.columns) + len(added))

    def batches() -> Iterator[Sequence[Sequence[Any]]]:
        for batch in points.batches:
            config = configs[batch[0][0]]  # a batch holds points of one run
            cells = [as_type(kind, config.get(name)) for name, kind in added.items()]
            for first in range(0, len(batch[0]), size):
                part = [column[first : first + size] for column in batch]
                yield [*part, *([cell] * len(part[0]) for cell in cells)]

    return ExportTable({**points.columns, **added}, batches())


def _series(
    run: Run, selection: Selection, log_metrics: LogMetrics | None
) -> Iterator[tuple[str, Arrangement, Mapping[int, ColumnSource]]]:
    run.writers(selection.attempt, selection.host)  # raises for an unknown one, or it would look empty
    attempt = selection.attempt and run.attempt(selection.attempt).id
    attempts, recorded = run.chunks(attempt), run.metric_names(attempt)
    # A log-based metric's own filter chooses its rank and host.
    whole = selection.rank is None and selection.host is None
    derived = set(log_metrics.names([run]) if log_metrics and whole else ()).difference(recorded)
    names = list(dict.fromkeys(selection.names or [*recorded, *sorted(derived)]))
    readers = (
        SeriesReader(name, rank, host)
        for name in names
        for rank, host in recorders_of(attempts, name, selection.rank, selection.host)
    )
    for reader, arrangement in read_each(readers, attempts):
        yield reader.name, arrangement, reader.sources
    for name in names:
        if log_metrics and name in derived:
            yield name, log_metrics.arrangement([run], name, attempt), {}


def _rows(
    labels: Sequence[str], arrangement: Arrangement, sources: Mapping[int, ColumnSource]
) -> Iterator[Sequence[Sequence[Any]]]:
    """Yields batches of one series' valid points, and then of its replaced points."""
    batch: list[list[Any]] = [[] for _ in _POINT_COLUMNS]
    for is_replaced, segments in ((False, arrangement.kept), (True, arrangement.replaced)):
        for segment in segments:
            source = sources.get(segment.attempt)
            after = (source and source.rank, segment.attempt, source and source.host, is_replaced)
            for first in range(segment.start, segment.stop, _BATCH):
                part = segment._replace(start=first, stop=min(segment.stop, first + _BATCH))
                before, behind = ([[cell] * part.size for cell in cells] for cells in (labels, after))
                for column, cells in zip(batch, [*before, *joined([part]), *behind], strict=True):
                    column.extend(cells)  # type: ignore[arg-type]
                if len(batch[0]) >= _BATCH:
                    yield batch
                    batch = [[] for _ in _POINT_COLUMNS]
    if batch[0]:
        yield batch
