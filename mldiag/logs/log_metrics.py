"""Log-based metrics: saved filters, read as series."""

from __future__ import annotations

import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from mldiag.logs.definitions import Definition, Definitions, no_such_metric
from mldiag.logs.entries import Entry
from mldiag.logs.explorer import Explorer
from mldiag.logs.tally import Point, StepSource, Taker, Tally, chosen_points, placed, series_of
from mldiag.model.errors import NotFoundError
from mldiag.store.attempts import Attempt, lowest_rank
from mldiag.store.formats.records import Status
from mldiag.store.read import series as stored
from mldiag.store.read.arrangement import Arrangement
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import Run, attempts_across
from mldiag.store.series import Series

_TALLIES = 2048


class Sample(NamedTuple):
    text: str
    step: int
    step_from: StepSource
    value: float


class LogMetrics:
    """Long-lived and safe in threads. ``runs`` is always one run, as each of its stores holds it."""

    def __init__(self, home_store: str, cache: ChunkCache | None = None) -> None:
        self.definitions, self._cache = Definitions(home_store), cache
        self._lock = threading.Lock()
        self._tally: Callable[[Hashable, Definition], Tally]
        self._tally = functools.lru_cache(_TALLIES)(lambda writer, definition: Tally(definition))

    def names(self, runs: Sequence[Run]) -> list[str]:
        """Of the definitions that apply, whether or not a line has matched. It reads no chunk."""
        return [definition.name for definition in self.definitions.of(runs)[0]]

    def series(self, runs: Sequence[Run], name: str, attempt: str | None = None) -> Series:
        """By default across all attempts. It is empty until a line matches. Raises NotFoundError."""
        return stored.series_of(name, self.arrangement(runs, name, attempt))

    def arrangement(self, runs: Sequence[Run], name: str, attempt: str | None = None) -> Arrangement:
        """The points of ``series``, as charts and exports take them."""
        definition, ids = self._definition(runs, name), [each.id for _, each in attempts_across(runs)]
        return stored.arrange_given(
            (ids.index(each.id) + 1, self._of_attempt(run, each, definition))
            for run, each in _attempts(runs, attempt)
        )

    def preview(
        self, run: Run, attempt: str | None, definition: Definition, limit: int, seconds: float = math.inf
    ) -> tuple[list[Sample], bool]:
        """The first points that it would take from an attempt, and whether those are all."""
        taker, deadline = Taker(definition), time.monotonic() + seconds
        wanted = definition.filter
        if wanted.chosen_kinds == ("output",):
            wanted = taker.filter_for("output")
        taken: list[tuple[Entry, Point, StepSource]] = []
        more = False
        for writers in _speakers(run, run.attempt(attempt), definition):
            host = writers[0].host if definition.number_after else wanted.host
            explorer = Explorer(run, attempt, dataclasses.replace(wanted, host=host), self._cache)
            cursor, more = "start", True
            while more and len(taken) <= limit:
                page = explorer.page(cursor, limit=5000, seconds=deadline - time.monotonic())
                taken += [(entry, *found) for entry in page.entries if (found := taker.take(entry))]
                cursor, more = page.after, page.more
                if time.monotonic() > deadline:
                    break
            if taken or more:
                break
        taken = [taken[row] for row in chosen_points(definition, [point for _, point, _ in taken])]
        steps, values = placed(definition, [point for _, point, _ in taken])
        rows = zip(taken[:limit], steps, values, strict=False)
        samples = [Sample(entry.text, step, source, value) for (entry, _, source), step, value in rows]
        return samples, not more and len(taken) <= limit

    def _definition(self, runs: Sequence[Run], name: str) -> Definition:
        for fresh in (False, True):  # another process may have saved it just now
            for definition in self.definitions.of(runs, fresh)[0]:
                if definition.name == name:
                    return definition
        raise no_such_metric(name)

    def _of_attempt(self, run: Run, attempt: Attempt, definition: Definition) -> Series:
        for writers in _speakers(run, attempt, definition):
            found = [run.source.chunks(status, self._cache) for status in writers]
            with self._lock:
                tallies = [(self._tally(chunks.key, definition), chunks) for chunks in found]
            points = [point for tally, chunks in tallies for point in tally.points(chunks)]
            if points:
                return series_of(definition, points)
        return Series(definition.name)


def _speakers(run: Run, attempt: Attempt, definition: Definition) -> list[list[Status]]:
    """Groups of writers; the first with a match speaks. A count is over all, a number is one host's."""
    writers = [status for status in run.writers(attempt.id) if definition.filter.host in (None, status.host)]
    if not definition.number_after:
        return [writers] if writers else []
    hosts: dict[str, list[Status]] = {}
    for status in sorted(writers, key=lambda status: (lowest_rank(status), status.host)):
        hosts.setdefault(status.host, []).append(status)
    return list(hosts.values())


def _attempts(runs: Sequence[Run], wanted: str | None) -> list[tuple[Run, Attempt]]:
    """By start. ``wanted`` is an id, or a number from 1."""
    ordered = attempts_across(runs)
    if wanted is None:
        return ordered
    found = {attempt.id: (run, attempt) for run, attempt in ordered}
    named = {**{str(number): pair for number, pair in enumerate(ordered, 1)}, **found}
    if wanted not in named:
        raise NotFoundError(f"Run {runs[0].id} has no attempt {wanted!r}. It has: {', '.join(found)}.")
    return [named[wanted]]
