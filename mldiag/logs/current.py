"""Brings a run up to date with the log-based metrics that are defined now, whatever its job started with."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Sequence

from mldiag.logs.definitions import Definition, DefinitionStore, home_store_of
from mldiag.logs.log_metrics import LogMetrics
from mldiag.model.errors import StoreError
from mldiag.model.names import LOG_METRIC
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import late_pointer
from mldiag.store.formats.records import Pointer, Status, encode
from mldiag.store.formats.shown_names import qualified_name
from mldiag.store.lineage import Lineage
from mldiag.store.read.last import leaders
from mldiag.store.run import Run

_RUNS_ANNOUNCED = 100


def has_stored_log_metrics(run: Run) -> bool:
    return any(status.log_metrics for status in run.writers())


def without_outdated(run: Run, metrics: LogMetrics) -> Run:
    """Leaves out the stored log-based metrics that readers have to compute, or that have been deleted."""
    if not has_stored_log_metrics(run):
        return run
    return _without_outdated(run, metrics.definitions.of([run])[0])


def with_last_values(run: Run, metrics: LogMetrics, fresh: bool = False) -> Run:
    """Like ``without_outdated``, and adds the last values of those that the job has not stored."""
    try:
        definitions = metrics.definitions.of([run], fresh)[0]
        run = _without_outdated(run, definitions)
        missing = [each.name for each in definitions if each.name not in run.last_metrics]
        added = {
            leaders(run.writers(attempt.id))[-1].writer: {
                name: (series.steps[-1], series.values[-1])
                for name in missing
                if (series := metrics.series([run], name, attempt.id))
            }
            for attempt in run.attempts
        }
    except StoreError as error:
        run.source.report([f"The log-based metrics are left out. {error}"])
        return run
    if not any(added.values()):
        return run
    return Run(run.source, [_with_values(status, added.get(status.writer, {})) for status in run.writers()])


def each_with_last_values(runs: Sequence[Run], store: str) -> list[Run]:
    """Applies ``with_last_values`` to the runs of one store, with one request if none is concerned."""
    is_defined, metrics_in = DefinitionStore(store).concerning(), functools.cache(LogMetrics)
    return [
        with_last_values(run, metrics_in(home_store_of(run)))
        if has_stored_log_metrics(run) or is_defined(run)
        else run
        for run in runs
    ]


def announce_change(run: Run, definition: Definition, home: str, allowed: Sequence[str]) -> None:
    """Tells the index to read again the runs that a saved or deleted definition applies to."""
    with contextlib.suppress(StoreError):  # the definition itself is saved
        lineage, files = Lineage([home], run.task, run.recorded_name, allowed), Files(home)
        others = lineage.runs(_RUNS_ANNOUNCED) if definition.scope == "task" else []

        def announce(each: Run) -> None:
            status = each.writers()[-1]
            pointer = Pointer(each.id, status.attempt, each.store, status.started_at)
            files.write(late_pointer(status.writer, time.time()), encode(pointer))

        files.each(announce, list({each.id: each for each in (run, *others)}.values()))


def _without_outdated(run: Run, definitions: Sequence[Definition]) -> Run:
    statuses = run.writers()
    is_one_writer = len(statuses) == len(run.attempts)
    # A count covers all hosts, and each agent has seen only its own.
    usable = {each.name: each.digest for each in definitions if each.number_after or is_one_writer}
    stored = {name for status in statuses for name in status.log_metrics}
    outdated = {
        n for n in stored if n not in usable or any(s.log_metrics.get(n) != usable[n] for s in statuses)
    }
    return Run(run.source, [_without(status, outdated) for status in statuses]) if outdated else run


def _without(status: Status, outdated: set[str]) -> Status:
    gone = {name for name in outdated if status.last_sources.get(name) == LOG_METRIC}
    return dataclasses.replace(
        status,
        repeats={**status.repeats, **{qualified_name(LOG_METRIC, name): "" for name in outdated}},
        last_metrics={name: value for name, value in status.last_metrics.items() if name not in gone},
    )


def _with_values(status: Status, last: dict[str, tuple[int, float]]) -> Status:
    steps = {name: step for name, (step, _) in last.items()}
    return dataclasses.replace(
        status,
        last_metrics={**status.last_metrics, **{name: value for name, (_, value) in last.items()}},
        last_steps=None if status.last_steps is None else {**status.last_steps, **steps},
        last_sources={**status.last_sources, **dict.fromkeys(last, LOG_METRIC)},
    )
