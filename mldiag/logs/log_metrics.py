"""Reads log-based metrics, which are saved filters on the log, as series."""

from __future__ import annotations

import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from mldiag.logs.definitions import Definition, DefinitionStore, no_such_metric
from mldiag.logs.entries import Entry
from mldiag.logs.explorer import Explorer
from mldiag.logs.metric_points import (
    LogPoint,
    PointCollector,
    PointExtractor,
    StepSource,
    chosen_points,
    series_of,
    steps_and_values,
)
from mldiag.model.errors import NotFoundError
from mldiag.store.attempts import Attempt, lowest_rank
from mldiag.store.formats.records import Status
from mldiag.store.read import series as stored
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.read.positions import Arrangement
from mldiag.store.run import Run, attempts_across
from mldiag.store.series import Series

_MAX_COLLECTORS = 2048


class PreviewPoint(NamedTuple):
    """A point that a definition would give, with the line that it comes from."""

    text: str
    step: int
    step_from: StepSource
    value: float


class LogMetrics:
    """Computes and caches log-based metrics. It is thread-safe, and meant to be long-lived.

    ``runs`` is always one run, as read from each store that holds part of it.
    """

    def __init__(self, home_store: str, cache: ChunkCache | None = None) -> None:
        self.definitions, self._cache = DefinitionStore(home_store), cache
        self._lock = threading.Lock()
        self._collector: Callable[[Hashable, Definition], PointCollector]
        self._collector = functools.lru_cache(_MAX_COLLECTORS)(
            lambda writer, definition: PointCollector(definition)
        )

    def names(self, runs: Sequence[Run]) -> list[str]:
        """Returns the names of the definitions that apply, matched or not. It reads no chunk."""
        return [definition.name for definition in self.definitions.of(runs)[0]]

    def series(self, runs: Sequence[Run], name: str, attempt: str | None = None) -> Series:
        """Returns a metric, by default across attempts; empty until a line matches. Raises NotFoundError."""
        return stored.series_of(name, self.arrangement(runs, name, attempt))

    def arrangement(self, runs: Sequence[Run], name: str, attempt: str | None = None) -> Arrangement:
        """Returns the points of ``series`` in the form that charts and exports take."""
        definition, ids = self._definition(runs, name), [each.id for _, each in attempts_across(runs)]
        return stored.arrange_given(
            (ids.index(each.id) + 1, self._of_attempt(run, each, definition))
            for run, each in _attempts(runs, attempt)
        )

    def preview(
        self, run: Run, attempt: str | None, definition: Definition, limit: int, seconds: float = math.inf
    ) -> tuple[list[PreviewPoint], bool]:
        """Returns the first points that a definition would give for an attempt, and whether those are all."""
        extractor, deadline = PointExtractor(definition), time.monotonic() + seconds
        wanted = definition.filter
        if wanted.chosen_kinds == ("output",):
            wanted = extractor.filter_for("output")
        taken: list[tuple[Entry, LogPoint, StepSource]] = []
        more = False
        for writers in _writer_groups(run, run.attempt(attempt), definition):
            host = writers[0].host if definition.number_after else wanted.host
            explorer = Explorer(run, attempt, dataclasses.replace(wanted, host=host), self._cache)
            cursor, more = "start", True
            while more and len(taken) <= limit:
                page = explorer.page(cursor, limit=5000, seconds=deadline - time.monotonic())
                taken += [(entry, *found) for entry in page.entries if (found := extractor.extract(entry))]
                cursor, more = page.after, page.more
                if time.monotonic() > deadline:
                    break
            if taken or more:
                break
        taken = [taken[row] for row in chosen_points(definition, [point for _, point, _ in taken])]
        steps, values = steps_and_values(definition, [point for _, point, _ in taken])
        rows = zip(taken[:limit], steps, values, strict=False)
        samples = [PreviewPoint(entry.text, step, source, value) for (entry, _, source), step, value in rows]
        return samples, not more and len(taken) <= limit

    def _definition(self, runs: Sequence[Run], name: str) -> Definition:
        for fresh in (False, True):  # another process may have saved it just now
            for definition in self.definitions.of(runs, fresh)[0]:
                if definition.name == name:
                    return definition
        raise no_such_metric(name)

    def _of_attempt(self, run: Run, attempt: Attempt, definition: Definition) -> Series:
        for writers in _writer_groups(run, attempt, definition):
            found = [run.source.chunks(status, self._cache) for status in writers]
            with self._lock:
                collectors = [(self._collector(chunks.key, definition), chunks) for chunks in found]
            points = [point for collector, chunks in collectors for point in collector.points(chunks)]
            if points:
                return series_of(definition, points)
        return Series(definition.name)


def _writer_groups(run: Run, attempt: Attempt, definition: Definition) -> list[list[Status]]:
    """Returns groups of writers, of which the first with a match is used: all for a count, else by host."""
    writers = [status for status in run.writers(attempt.id) if definition.filter.host in (None, status.host)]
    if not definition.number_after:
        return [writers] if writers else []
    hosts: dict[str, list[Status]] = {}
    for status in sorted(writers, key=lambda status: (lowest_rank(status), status.host)):
        hosts.setdefault(status.host, []).append(status)
    return list(hosts.values())


def _attempts(runs: Sequence[Run], wanted: str | None) -> list[tuple[Run, Attempt]]:
    """Returns all attempts by start, or the ``wanted`` one, given by its id or its number from 1."""
    ordered = attempts_across(runs)
    if wanted is None:
        return ordered
    found = {attempt.id: (run, attempt) for run, attempt in ordered}
    named = {**{str(number): pair for number, pair in enumerate(ordered, 1)}, **found}
    if wanted not in named:
        raise NotFoundError(f"Run {runs[0].id} has no attempt {wanted!r}. It has: {', '.join(found)}.")
    return [named[wanted]]
