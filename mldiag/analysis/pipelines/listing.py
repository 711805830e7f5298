"""Follows which runs belong to a pipeline run, and notices which of them may have changed."""

from __future__ import annotations

import time
from collections.abc import Sequence

from mldiag.model.identity import Task
from mldiag.store.backends.files import Files
from mldiag.store.catalog import lies_within, newest_part, read_run, share_edits
from mldiag.store.formats import layout
from mldiag.store.formats.records import Pointer, decode_if_valid
from mldiag.store.pipeline_runs import belongs_to
from mldiag.store.run import Run

_HOUR = 3600
_MOST_HOURS = 3  # of pointers to list. After a longer pause, every run counts as changed.
_CLOCK_SKEW = 120.0


class RunListing:
    """The runs of ``task``'s pipeline run. Methods raise StoreError. A look costs two listings, or three.

    A new try adds a pointer to the pipeline run's folder. An edit, or a lost host that returns, adds one to
    the folder of its hour, under a name that begins with the writer.
    """

    def __init__(self, home: str, allowed: Sequence[str], task: Task) -> None:
        self._files, self._allowed, self._folder = Files(home), allowed, layout.pipeline_run(task)
        self._task = task
        self._stores: dict[str, set[str]] = {}  # by run
        self._runs: dict[str, str] = {}  # by writer
        self._listed: set[str] = set()
        self._announced: set[str] = set()
        self._looked_at: float | None = None
        self.refused: set[str] = set()  # stores that hold some of its runs, and are not allowed

    @property
    def run_ids(self) -> list[str]:
        return list(self._stores)

    def look(self) -> set[str]:
        """Returns the ids of the runs that are new, or that may have changed though they had ended."""
        now = time.time()
        listed = set(self._files.names(self._folder))
        announced = self._announcements(now)
        new = sorted(listed - self._listed)
        pointers = self._files.each(self._pointer, new)
        for name, pointer in zip(new, pointers, strict=True):
            if pointer:
                self.add(pointer.store, pointer.run_id, name.removesuffix(".json"))
        names = self._runs if announced is None else (listed ^ self._listed) | (announced - self._announced)
        self._listed, self._announced, self._looked_at = listed, announced or set(), now
        return {self._runs[writer] for name in names if (writer := name.partition(".")[0]) in self._runs}

    def add(self, store: str, run_id: str, writer: str) -> None:
        if store == self._files.location or lies_within(store, self._allowed):
            self._stores.setdefault(run_id, set()).add(store)
            self._runs[writer] = run_id
        else:
            self.refused.add(store)

    def read(self, run_id: str) -> Run | None:
        """Returns a run from the store with its last attempt, or None if it is deleted or does not belong."""
        parts = [run for store in sorted(self._stores[run_id]) if (run := read_run(Files(store), run_id))]
        run = newest_part(share_edits(parts)) if parts else None
        return run if run and run.deleted_at is None and belongs_to(run, self._task) else None

    def _pointer(self, name: str) -> Pointer | None:
        return decode_if_valid(Pointer, self._files.read_if_exists(f"{self._folder}/{name}"))

    def _announcements(self, now: float) -> set[str] | None:
        """Returns the pointers of the hours since the last look, or None if those are too many."""
        since = (self._looked_at or now) - _CLOCK_SKEW
        hours = range(int(since // _HOUR), int(now // _HOUR) + 1)
        if len(hours) > _MOST_HOURS:
            return None
        return {name for hour in hours for name in self._files.names(layout.pointers(hour * _HOUR))}
