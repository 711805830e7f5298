"""Finds the runs of one task over time, and its pinned baseline.

A task's history is held in the file names of one folder, so a query costs one listing and a few statuses.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from mldiag.model.config_sources import detected_settings, flat_settings, most_alike
from mldiag.model.errors import SettingError, StoreError
from mldiag.model.identity import Task, path_key
from mldiag.store.backends.files import Files
from mldiag.store.catalog import (
    Store,
    newest_part,
    read_folder,
    share_edits,
    stores_of,
)
from mldiag.store.formats import layout
from mldiag.store.projects import same_project
from mldiag.store.run import Run

_PINNED, _REJECTED = "pinned", "rejected"
_MAX_SEARCHED = 200  # the number of runs to search for a good one


class Lineage:
    """The history of one task, or of the runs of one name that have no task. Methods raise StoreError.

    It combines all ``stores``, and follows runs that are stored elsewhere into ``allowed`` locations. Without
    a task, a run's ``environment`` limits it to that run's project. It never includes child runs or
    deleted runs. ``name`` is the recorded one, so that renaming a run does not move it.
    """

    def __init__(
        self,
        stores: Iterable[str],
        task: Task | None,
        name: str,
        allowed: Sequence[str] = (),
        environment: Mapping[str, Any] | None = None,
    ) -> None:
        self._stores = [Files(store) for store in dict.fromkeys(stores)]
        self._allowed, self._folder = allowed, layout.task_folder(task, name)
        self._name, self._environment = name, None if task else environment
        self._read: dict[str, Run | None] = {}

    @classmethod
    def of(cls, run: Run, home: str, allowed: Sequence[str]) -> Lineage:
        """Returns the history that a run belongs to."""
        environment = None if run.task else run.environment
        lineage = cls([home, run.store], run.task, run.recorded_name, allowed, environment)
        if run.parent is None and run.source.layout.key not in lineage._starts:  # tasks/ does not list it
            earlier = {r.source.layout.key: r for r in [*Store(run.store).runs(), run]}
            lineage._read = {key: each for key, each in earlier.items() if lineage._includes(each)}
            lineage._starts |= {key: earlier[key].started_at for key in lineage._read}
        return lineage

    def complete(self, run: Run, find: Callable[[], Mapping[str, float]]) -> None:
        """If a run was copied in and is not listed, adds the runs that ``find`` gives as starts by id."""
        if all(key != run.source.layout.key for _, _, key in self._entries):
            self._starts = self._starts | {path_key(run_id): start for run_id, start in find().items()}

    def runs(self, most: int) -> list[Run]:
        """Returns up to ``most`` runs, the newest first."""
        keys, found = self._newest_first()[: most + _MAX_SEARCHED], list[Run]()
        while keys and len(found) < most:
            batch, keys = keys[: most - len(found)], keys[most - len(found) :]
            found += filter(None, self._stores[0].each(self._own_run, batch))
        return found

    def good_runs(
        self, run_id: str, task: Task | None, before: float, config: Mapping[str, Any]
    ) -> Iterator[Run]:
        """Yields earlier runs of other pipeline runs that succeeded and failed no gate, newest first."""
        keys = [key for key in self._newest_first() if self._starts[key] < before and key != path_key(run_id)]
        earlier = filter(None, map(self._own_run, keys[:_MAX_SEARCHED]))
        others = (run for run in earlier if not task or _pipeline_run(run) != task.pipeline_run)
        alike = _of_iteration(others, task, config) if task else others
        return (run for run in alike if run.state == "succeeded" and not self.is_rejected(run))

    def good_runs_before(self, run: Run) -> Iterator[Run]:
        """Yields the good runs before a run. A child run has none, because its task's runs differ from it."""
        return iter(()) if run.parent else self.good_runs(run.id, run.task, run.started_at, run.config)

    def neighbours(self, run_id: str, pipeline_run: str) -> tuple[str | None, str | None]:
        """Returns the pipeline runs in which the task last ran before a run, and first ran after it."""
        keys = self._newest_first()
        if (own := path_key(run_id)) not in keys:
            return None, None

        def first_other(among: Sequence[str]) -> str | None:
            found = map(_pipeline_run, filter(None, map(self._run, among[:_MAX_SEARCHED])))
            return next((each for each in found if each != pipeline_run), None)

        at = keys.index(own)
        return first_other(keys[at + 1 :]), first_other(keys[:at][::-1])

    def pinned(self) -> Run | None:
        keys = [key for _, key in self._pins(self._environment)]
        run = self._run(keys[-1]) if keys else None
        if keys and run is None:
            raise StoreError(
                f"The pinned baseline {keys[-1]} is out of reach. Pin another with `mldiag baseline pin`."
            )
        return run

    def is_pinned(self, run: Run) -> bool:
        key = run.source.layout.key
        if all(each != key for _, each in self._marks(_PINNED)):
            return False
        return self._pins(None if run.task else run.environment)[-1][1] == key

    def pin(self, run: Run) -> None:
        """Makes a run the baseline, and clears any gate that it has failed."""
        if run.deleted_at is not None:
            raise SettingError(f"Run {run.id} is deleted. Restore it before you pin it.")
        if run.state != "succeeded":
            raise SettingError(f"The state of run {run.id} is {run.state}. Pin one that has succeeded.")
        if run.parent is not None:
            raise SettingError(f"Run {run.id} is a child run. A baseline is a task's run, here {run.parent}.")
        key, pins = run.source.layout.key, self._pins(self._environment)
        at = max([int(time.time() * 1000), *(int(at) + 1 for at, _ in pins if at.isdecimal())])
        self._mark(_PINNED, f"{at:013d}", key)
        self._unmark(_PINNED, pins)
        self._unmark(_REJECTED, [mark for mark in self._marks(_REJECTED) if mark[1] == key])

    def unpin(self) -> None:
        self._unmark(_PINNED, self._pins(self._environment))

    def is_rejected(self, run: Run) -> bool:
        return any(key == run.source.layout.key for _, key in self._marks(_REJECTED))

    def note_gate(self, run: Run, gate: str, passed: bool) -> None:
        """Records whether a run has passed a gate. A run that has failed one is not a good run."""
        mark = (path_key(gate), run.source.layout.key)
        if not passed:
            self._mark(_REJECTED, *mark)
        elif mark in self._marks(_REJECTED):
            self._unmark(_REJECTED, [mark])

    def forget(self, run: Run, writers: Container[str], marks: bool) -> None:
        """Removes these writers of a run from the history; with ``marks``, its pin and rejections too."""
        own = (entry for entry in self._entries if entry[2] == run.source.layout.key)
        self._remove({entry for entry in own if marks or entry[1] in writers})

    @functools.cached_property
    def _entries(self) -> set[tuple[str, ...]]:
        """The folder's file names: (start, writer, run), ("pinned", time, run) or ("rejected", gate, run)."""
        parts = (tuple(name.split(".")) for files in self._stores for name in files.names(self._folder))
        return {each for each in parts if len(each) == 3}

    @functools.cached_property
    def _starts(self) -> dict[str, float]:
        writers = sorted(entry for entry in self._entries if entry[0].isdecimal())
        return {key: int(milliseconds) / 1000 for milliseconds, _, key in reversed(writers)}

    def _newest_first(self) -> list[str]:
        return sorted(self._starts, key=self._starts.__getitem__, reverse=True)

    def _marks(self, kind: str) -> list[tuple[str, str]]:
        return sorted((label, key) for first, label, key in self._entries if first == kind)

    def _pins(self, environment: Mapping[str, Any] | None) -> list[tuple[str, str]]:
        """Returns one project's pins. Projects whose runs share a name also share the folder."""
        return [mark for mark in self._marks(_PINNED) if not self._is_foreign(mark[1], environment)]

    def _is_foreign(self, key: str, environment: Mapping[str, Any] | None) -> bool:
        if not environment or not (run := self._run(key)):
            return False
        return not same_project(self._name, environment, run.environment)

    def _own_run(self, key: str) -> Run | None:
        return None if self._is_foreign(key, self._environment) else self._run(key)

    def _mark(self, *parts: str) -> None:
        for files in self._stores:
            files.write(f"{self._folder}/{'.'.join(parts)}", b"")
        self._entries.add(parts)

    def _unmark(self, kind: str, marks: Iterable[tuple[str, str]]) -> None:
        self._remove({(kind, *mark) for mark in marks})

    def _remove(self, entries: set[tuple[str, ...]]) -> None:
        for files in self._stores:
            files.remove_all([f"{self._folder}/{'.'.join(entry)}" for entry in entries], prune=True)
        self._entries -= entries

    def _run(self, key: str) -> Run | None:
        if key not in self._read:
            place = layout.RunLayout(key)
            stores = {each for f in self._stores for each in stores_of(f.location, self._allowed, place)[0]}
            found = share_edits([run for store in stores if (run := read_folder(Files(store), place)[0])])
            run = newest_part(found) if found else None
            self._read[key] = run if run and self._includes(run) else None
        return self._read[key]

    def _includes(self, run: Run) -> bool:
        """Checks a listed run, because a script can rename its run and anyone can add an attempt to it."""
        of_writers = {layout.task_folder(status.task, run.recorded_name) for status in run.writers()}
        return of_writers == {self._folder} and run.parent is None and run.deleted_at is None


def _pipeline_run(run: Run) -> str | None:
    return run.task.pipeline_run if run.task else None


def _of_iteration(runs: Iterable[Run], task: Task, config: Mapping[str, Any]) -> Iterator[Run]:
    """Keeps the runs of the same loop iteration. Where KFP does not number those, the config decides."""
    if task.iteration:
        yield from (run for run in runs if run.task and run.task.iteration == task.iteration)
    elif task.instance and task.index is None:
        for _, together in itertools.groupby(runs, _pipeline_run):
            siblings = list(together)
            alike = [run for run in siblings if len(siblings) == 1 or _was_given(run, config)]
            yield from (alike[at] for at in most_alike(config, [run.config for run in alike]))
    else:
        yield from runs


def _was_given(run: Run, config: Mapping[str, Any]) -> bool:
    """Tells whether ``config`` has all that a run was given. What was detected may differ in every run."""
    detected, settings = detected_settings(run.config, run.info().config_sources), dict(flat_settings(config))
    return all(name in detected or settings.get(name) == value for name, value in flat_settings(run.config))
