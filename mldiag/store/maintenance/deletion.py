"""Deletes a run, and what refers to it. What a kill interrupts, the next call finishes."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator

from mldiag.store.backends.files import Files
from mldiag.store.catalog import lies_within, read_folder
from mldiag.store.formats import layout
from mldiag.store.formats.records import Pointer, Status, decode
from mldiag.store.lineage import Lineage
from mldiag.store.run import Run


class Deleter:
    """``home`` is the store that may point to this one's runs. Methods raise StoreError."""

    def __init__(self, store: str, home: str) -> None:
        self._files, self._home = Files(store), Files(home)
        self._pointers: dict[str, dict[str, list[str]]] = {}

    def delete(self, run: Run, paths: Collection[str]) -> None:
        """With its child runs. They go first, since their points lie in its chunks."""
        place, writers = run.source.layout, run.writers()
        self._files.each(self.delete_child, [layout.RunLayout.of(child).key for child in run.children])
        self._files.write(_mark(place), " ".join(status.writer for status in writers).encode())
        if self._home.location != self._files.location:
            # A copy of a run is not the one that the home store points to.
            self._forget(
                self._home, run, [status for status in writers if self._is_located_here(run, status)]
            )
        self._forget(self._files, run, writers)
        # The statuses first, so that nobody sees half of an attempt, and the one that gives the state last.
        for attempt in run.attempts:
            self._files.remove_all([place.status(status.writer) for status in run.writers(attempt.id)])
        self._remove(place, paths)

    def delete_child(self, key: str) -> None:
        place = layout.RunLayout(key)
        paths = self._files.sizes(f"{layout.RUNS}/{place.key}")
        child, _ = read_folder(self._files, place)
        if child and child.parent is not None:
            self.delete(child, paths)

    def resume(self, place: layout.RunLayout, run: Run | None, paths: Collection[str]) -> bool:
        """Whether a deletion had been interrupted. One that had not yet taken a status is called off."""
        if _mark(place) not in paths:
            return False
        with contextlib.suppress(FileNotFoundError):  # another has finished it
            doomed = set(self._files.read(_mark(place)).decode(errors="replace").split())
            present = {status.writer for status in run.writers()} if run else set()
            if present and doomed <= present:
                paths = ()
            else:
                self._files.remove_all([place.status(writer) for writer in doomed & present])
            if present - doomed:  # a later attempt
                paths = [path for path in paths if any(writer in path for writer in doomed)]
            self._remove(place, paths)
        return True

    def _remove(self, place: layout.RunLayout, paths: Collection[str]) -> None:
        self._files.remove_all([path for path in paths if path != _mark(place)], prune=True)
        self._files.remove_all([_mark(place)], prune=True)

    def _is_located_here(self, run: Run, status: Status) -> bool:
        try:
            named = decode(Pointer, self._home.read(_location(run, status))).store
        except FileNotFoundError:
            return False
        return lies_within(named, [run.store]) and lies_within(run.store, [named])

    def _forget(self, files: Files, run: Run, writers: list[Status]) -> None:
        if not writers:
            return
        place, ids = run.source.layout, {status.writer for status in writers}
        known = {
            name.removesuffix(".json")
            for each in (place.locations, place.statuses)
            for name in files.names(each)
        }
        is_last = known <= ids  # or it has attempts in another store
        if run.parent is None:
            Lineage([files.location], run.task, run.name).forget(run, ids, marks=is_last)
        saved = files.sizes(layout.log_metrics(run.task, "run", run.id)) if is_last else ()
        files.remove_all(
            [*saved, *self._references(files, [w for w in writers if w.parent is None])], prune=True
        )
        files.remove_all([_location(run, status) for status in writers], prune=True)

    def _references(self, files: Files, writers: list[Status]) -> Iterator[str]:
        """A writer's pointers include those of its child runs."""
        if writers and files.location not in self._pointers:
            found = defaultdict(list)
            for path in files.sizes(layout.POINTERS):
                found[path.rpartition("/")[2].partition(".")[0]].append(path)
            self._pointers[files.location] = found
        for status in writers:
            yield from self._pointers[files.location].get(status.writer, ())
            if status.task:
                yield f"{layout.pipeline_run(status.task)}/{status.writer}.json"


def _mark(place: layout.RunLayout) -> str:
    return f"{layout.RUNS}/{place.key}/deleting"


def _location(run: Run, status: Status) -> str:
    return f"{run.source.layout.locations}/{status.writer}.json"
