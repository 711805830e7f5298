"""Deletes a run and the files that refer to it. If it is killed, the next call finishes the deletion."""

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
    """Deletes runs from a store, and their pointers from the ``home`` store. Methods raise StoreError."""

    def __init__(self, store: str, home: str) -> None:
        self._files, self._home = Files(store), Files(home)
        self._pointers: dict[str, dict[str, list[str]]] = {}

    def announce(self, run: Run) -> None:
        """Writes the marker that lets ``resume`` finish the deletion, and that refuses a restore."""
        writers = " ".join(status.writer for status in run.writers())
        self._files.write(run.source.layout.removal_marker, writers.encode())

    def delete(self, run: Run, paths: Collection[str]) -> None:
        """Deletes a run, whose files are ``paths``. Children go first: their points are in its chunks."""
        run_layout, writers = run.source.layout, run.writers()
        children = {layout.RunLayout.of(child).key for status in writers for child in status.children}
        self._files.each(self.delete_child, sorted(children))
        self.announce(run)
        if self._home.location != self._files.location:
            # A copy of a run is not the one that the home store points to.
            located = [status for status in writers if self._is_located_here(run, status)]
            self._forget(self._home, run, located)
        self._forget(self._files, run, writers)
        # Statuses go first, so that no reader sees half an attempt. The one that gives the state is last.
        for attempt in run.attempts:
            self._files.remove_all([run_layout.status(status.writer) for status in run.writers(attempt.id)])
        self._remove(run_layout, paths)

    def delete_child(self, key: str) -> None:
        run_layout = layout.RunLayout(key)
        paths = self._files.sizes(f"{layout.RUNS}/{run_layout.key}")
        child, _ = read_folder(self._files, run_layout)
        if child and child.parent is not None:
            self.delete(child, paths)

    def resume(self, run_layout: layout.RunLayout, run: Run | None, paths: Collection[str]) -> bool:
        """Finishes an interrupted deletion, or cancels it if no status is gone. False if there was none."""
        if run_layout.removal_marker not in paths:
            return False
        with contextlib.suppress(FileNotFoundError):  # another process has finished it
            to_delete = set(self._files.read(run_layout.removal_marker).decode(errors="replace").split())
            present = {status.writer for status in run.writers()} if run else set()
            if present and to_delete <= present:
                paths = ()
            else:
                self._files.remove_all([run_layout.status(writer) for writer in to_delete & present])
            if present - to_delete:  # a later attempt
                paths = [path for path in paths if any(writer in path for writer in to_delete)]
            self._remove(run_layout, paths)
        return True

    def _remove(self, run_layout: layout.RunLayout, paths: Collection[str]) -> None:
        self._files.remove_all([path for path in paths if path != run_layout.removal_marker], prune=True)
        self._files.remove_all([run_layout.removal_marker], prune=True)

    def _is_located_here(self, run: Run, status: Status) -> bool:
        if (data := self._home.read_if_exists(_location(run, status))) is None:
            return False
        named = decode(Pointer, data).store
        return lies_within(named, [run.store]) and lies_within(run.store, [named])

    def _forget(self, files: Files, run: Run, writers: list[Status]) -> None:
        """Deletes these writers' pointers and history entries from one store."""
        if not writers:
            return
        run_layout, ids = run.source.layout, {status.writer for status in writers}
        names = files.names(run_layout.locations) + files.names(run_layout.statuses)
        known = {name.removesuffix(".json") for name in names if name.endswith(".json")}
        is_last = known <= ids  # otherwise the run has attempts in another store
        if run.parent is None:
            Lineage([files.location], run.task, run.recorded_name).forget(run, ids, marks=is_last)
        saved = files.sizes(layout.log_metrics(run.task, "run", run.id)) if is_last else ()
        references = self._references(files, [status for status in writers if status.parent is None])
        files.remove_all([*saved, *references], prune=True)
        files.remove_all([_location(run, status) for status in writers], prune=True)

    def _references(self, files: Files, writers: list[Status]) -> Iterator[str]:
        """Yields the paths of the writers' pointers, including those of their child runs."""
        if writers and files.location not in self._pointers:
            found = defaultdict(list)
            for path in files.sizes(layout.POINTERS):
                found[path.rpartition("/")[2].partition(".")[0]].append(path)
            self._pointers[files.location] = found
        for status in writers:
            yield from self._pointers[files.location].get(status.writer, ())
            if status.task:
                yield f"{layout.pipeline_run(status.task)}/{status.writer}.json"


def _location(run: Run, status: Status) -> str:
    return f"{run.source.layout.locations}/{status.writer}.json"
