"""Finds the runs of one pipeline run."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from mldiag.model.concurrency import each_of
from mldiag.model.errors import SettingError
from mldiag.model.identity import Task
from mldiag.store.backends.files import Files
from mldiag.store.catalog import Store, lies_within, read_run, share_edits
from mldiag.store.formats import layout
from mldiag.store.formats.records import Pointer, decode
from mldiag.store.run import Run


def _locations(store: str, task: Task) -> list[tuple[str, str]]:
    """Returns the store and id of each run in the task's pipeline run."""
    files, listed = Files(store), layout.pipeline_run(task)
    pointers = files.each(lambda name: decode(Pointer, files.read(f"{listed}/{name}")), files.names(listed))
    return sorted({(pointer.store, pointer.run_id) for pointer in pointers})


def runs_of_pipeline_run(store: str, task: Task, allowed: Sequence[str] | None) -> list[Run]:
    """Returns a pipeline run's runs by start. ``allowed`` is None for its own tasks, which may read all."""
    return [run for run in _with_deleted(store, task, allowed) if run.deleted_at is None]


def _with_deleted(store: str, task: Task, allowed: Sequence[str] | None) -> list[Run]:
    places = [
        (location, run_id)
        for location, run_id in _locations(store, task)
        if allowed is None or location == store or lies_within(location, allowed)
    ]
    found = filter(None, each_of(lambda place: read_run(Files(place[0]), place[1]), places))
    in_order = sorted(found, key=lambda run: (run.id, run.attempts[-1].started_at))
    by_run = itertools.groupby(in_order, lambda run: run.id)
    return _within(task, [share_edits(list(parts))[-1] for _, parts in by_run])


def pipeline_run_around(run: Run, home: str, allowed: Sequence[str]) -> list[Run]:
    """Returns the runs of the pipeline run that ``run`` belongs to. Raises SettingError if it has none."""
    if run.task is None:
        raise SettingError(f"Run {run.id} belongs to no pipeline run.")
    listed = _with_deleted(home, run.task, allowed)
    # If it is not listed, its store is searched.
    is_listed = any(each.id == (run.parent or run.id) for each in listed)
    found = listed if is_listed else _within(run.task, Store(run.store).runs())
    return [each for each in found if each.deleted_at is None]


def _within(task: Task, runs: Iterable[Run]) -> list[Run]:
    return sorted((run for run in runs if belongs_to(run, task)), key=lambda run: run.started_at)


def belongs_to(run: Run, task: Task) -> bool:
    """Tells whether a run is a task of ``task``'s pipeline run, in all its attempts.

    Any job can write a pointer or add an attempt, and rights are checked on the pipeline alone.
    """
    folders = {status.task and layout.pipeline_run(status.task) for status in run.writers()}
    return run.parent is None and folders == {layout.pipeline_run(task)}
