"""One run, as read from the store."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import heapq
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from mldiag.model import names
from mldiag.model.errors import NotFoundError
from mldiag.store.attempts import Attempt, attempt_of, by_attempt, lowest_rank
from mldiag.store.chunk import Table
from mldiag.store.profiles import Profile, profiled, profiles_of
from mldiag.store.records import Event, Info, Status
from mldiag.store.run_files import RunFiles
from mldiag.store.series import (
    LATEST_COUNTS,
    MEASURED,
    SPEEDS,
    Arrays,
    Series,
    across_attempts,
    latest_of_each_step,
    one_attempt,
    packed,
)

_LISTED_LAST = {names.TIMING: 1, names.DETECTED_TIMING: 1, names.SYSTEM: 2}


class LogLine(NamedTuple):
    time: float
    host: str
    stream: str
    text: str


class Run:
    """A run's state when it was opened. Series and logs are read when asked for.

    ``attempt`` arguments take an attempt's id or its number, from 1.
    """

    def __init__(self, source: RunFiles, statuses: list[Status]) -> None:
        self.source, self._read_at = source, time.time()
        self._statuses = by_attempt(statuses)
        self.attempts = [attempt_of(s, n, self._read_at) for n, s in enumerate(self._statuses.values(), 1)]
        last = self.attempts[-1]
        first_writer = self._statuses[last.id][0]
        self.id, self.name, self.task = first_writer.run_id, first_writer.name, first_writer.task
        self.parent = first_writer.parent
        self.state, self.exit_code, self.hosts = last.state, last.exit_code, last.hosts
        self.started_at, self.ended_at = self.attempts[0].started_at, last.ended_at
        self.step, self.last_metrics = last.step, last.last_metrics
        self.store = source.files.location
        self.tensorboard_dir = source.files.address(source.layout.tensorboard)
        self.problems = source.problems  # files that could not be read so far

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.name!r} {self.state}>"

    @property
    def config(self) -> dict[str, Any]:
        return self._last_info.config

    @property
    def environment(self) -> dict[str, Any]:
        return self._last_info.environment

    @functools.cached_property
    def _last_info(self) -> Info:
        return self.info()

    def info(self, attempt: str | int | None = None) -> Info:
        """The config, environment and schedule of an attempt; by default, of the last."""
        writers = self._statuses[self.attempt(attempt).id]
        return self.source.info(min(writers, key=lowest_rank))

    def links(self, attempt: str | int | None = None) -> dict[str, str]:
        """An attempt's pages in other consoles, by title; by default, the last one's."""
        found = (each for status in self._statuses[self.attempt(attempt).id] for each in status.links.items())
        return {title: url for title, url in found if str(url).startswith("https://")}

    def attempt(self, attempt: str | int | None = None) -> Attempt:
        if attempt is None:
            return self.attempts[-1]
        matches = [a for a in self.attempts if a.id == attempt]
        matches += [a for a in self.attempts if str(a.number) == str(attempt)]
        if not matches:
            known = ", ".join(f"{a.number} ({a.id})" for a in self.attempts)
            raise NotFoundError(f"Run {self.id} has no attempt {attempt!r}. It has: {known}.")
        return matches[0]

    @property
    def events(self) -> list[dict[str, Any]]:
        events = []
        for status in self.writers():
            own = list(status.events)
            if status.outcome is None and status.state(self._read_at) == "lost":
                own.append(Event("lost", status.heartbeat_at, "the host's heartbeat stopped"))
            events += [{**dataclasses.asdict(e), "attempt": status.attempt, "host": status.host} for e in own]
        return sorted(events, key=lambda event: event["time"])

    @functools.cached_property
    def profiles(self) -> list[Profile]:
        def address(attempt: str, session: str) -> str:
            return self.source.files.address(self.source.layout.session(attempt, session))

        return [
            profile
            for attempt, statuses in self._statuses.items()
            for profile in profiles_of(
                statuses, self.source.requests(attempt), self._read_at, functools.partial(address, attempt)
            )
        ]

    def metric_names(self, attempt: str | int | None = None) -> list[str]:
        """The job's own names first, then the timings, then the system's."""
        found = {
            (
                _LISTED_LAST.get(group, 0),
                names.STEP_TIME if group in names.TIMING_GROUPS and name in MEASURED else name,
            )
            for status in self.writers(attempt)
            for _, chunk in self.source.chunks(status)
            for group, _, name in chunk.names()
        }
        return list(dict.fromkeys(name for _, name in sorted(found)))

    def series(
        self, name: str, *, rank: int | None = None, host: str | None = None, attempt: str | int | None = None
    ) -> Series:
        """By default, of the lowest rank that recorded it, across all attempts."""
        return across_attempts(self._parts(name, rank, host, attempt, lambda series: series))

    def arrays(
        self, name: str, *, rank: int | None = None, host: str | None = None, attempt: str | int | None = None
    ) -> Arrays:
        """The points of ``series``, in less time and a quarter of the memory."""
        joined: Any = across_attempts(self._parts(name, rank, host, attempt, packed))
        return Arrays(joined.steps, joined.times, joined.values)

    def _parts(
        self,
        name: str,
        rank: int | None,
        host: str | None,
        attempt: str | int | None,
        form: Callable[[Series], Series],
    ) -> list[Series]:
        sources: dict[tuple[int, int], dict[str, dict[str, Series]]] = {}
        for attempt_id, writers in by_attempt(self.writers(attempt, host)).items():
            speaker: dict[tuple[int, int], str] = {}
            for status in sorted(writers, key=lowest_rank):
                for table, column in self._columns(status, name, rank):
                    key = (names.GROUPS.index(table.group), table.rank or 0)
                    # One host speaks for a system series, and for a rank that several hosts claim.
                    if speaker.setdefault(key, status.host) != status.host:
                        continue
                    source = sources.setdefault(key, {})
                    series = source.setdefault(attempt_id, {}).setdefault(column, form(Series(name)))
                    series.steps.extend(table.steps)
                    series.times.extend(table.times)
                    series.values.extend(table.columns[column])
        if not sources:
            raise self._no_such_series(name)
        chosen_rank, parts = min(sources)[1], []
        for attempt_id in self._statuses:
            # Attempt by attempt: one may have died before the script's own first record.
            keys = [key for key in sources if key[1] == chosen_rank and attempt_id in sources[key]]
            if keys:
                part = one_attempt(name, sources[min(keys)][attempt_id])
                if names.GROUPS[min(keys)[0]] in LATEST_COUNTS:
                    part = latest_of_each_step(part)
                if name in SPEEDS:
                    part = self._with_profiled_marked(part, attempt_id, chosen_rank)
                parts.append(form(part))
        return parts

    def _with_profiled_marked(self, series: Series, attempt: str, rank: int) -> Series:
        captures = [capture for status in self._statuses[attempt] for capture in status.captures]
        return dataclasses.replace(series, profiled=profiled(series.steps, rank, captures))

    def _columns(self, status: Status, name: str, rank: int | None) -> Iterator[tuple[Table, str]]:
        wanted = frozenset({name}) | (MEASURED if name == names.STEP_TIME else frozenset())
        for _, chunk in self.source.chunks(status):
            for table in chunk.tables(wanted):
                if rank is None or rank in (status.ranks if table.rank is None else [table.rank]):
                    timing = table.group in names.TIMING_GROUPS
                    yield from ((table, column) for column in table.columns if column == name or timing)

    def _no_such_series(self, name: str) -> NotFoundError:
        known = self.metric_names()
        if name in known:
            return NotFoundError(f"Run {self.id} has no {name!r} for that rank, host or attempt.")
        nearest = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "`mldiag metrics RUN` lists the names."
        return NotFoundError(f"Run {self.id} has no metric {name!r}. {hint}")

    def logs(self, *, attempt: str | int | None = None, host: str | None = None) -> Iterator[LogLine]:
        """An attempt's lines, by default the last one's, with all hosts merged by time."""
        writers = self.writers(self.attempt(attempt).id, host)
        return heapq.merge(*map(self._log_of, writers), key=lambda line: line.time)

    def _log_of(self, status: Status) -> Iterator[LogLine]:
        head = (chunk for _, chunk in self.source.chunks(status))
        for chunk in itertools.chain(head, filter(None, [self.source.log_tail(status)])):
            for entry in chunk.log():
                for text in entry.text.removesuffix("\n").split("\n"):
                    yield LogLine(entry.time, status.host, entry.stream, text)

    def writers(self, attempt: str | int | None = None, host: str | None = None) -> list[Status]:
        """With ``source``, for readers that follow a run chunk by chunk. By default, of all attempts."""
        chosen = self._statuses.values() if attempt is None else [self._statuses[self.attempt(attempt).id]]
        writers = [status for statuses in chosen for status in statuses]
        if host is not None and all(status.host != host for status in writers):
            known = ", ".join(sorted({status.host for status in writers}))
            raise NotFoundError(f"Run {self.id} has no host {host!r} there. It has: {known}.")
        return [status for status in writers if host in (None, status.host)]


def attempts_across(runs: Iterable[Run]) -> list[tuple[Run, Attempt]]:
    """By start. ``runs`` is one run, as each of its stores holds it."""
    found = {attempt.id: (run, attempt) for run in runs for attempt in run.attempts}
    return sorted(found.values(), key=lambda pair: pair[1].started_at)


def overview(run: Run) -> dict[str, Any]:
    """A run's row in a list, as JSON data."""
    keys = ("id", "name", "state", "exit_code", "started_at", "ended_at", "step", "last_metrics", "parent")
    return {**{key: getattr(run, key) for key in keys}, "task": run.task and dataclasses.asdict(run.task)}


def details(run: Run) -> dict[str, Any]:
    last = run.attempts[-1]
    return {
        **overview(run),
        "signal": last.signal,
        "error": last.error,
        "step_timing": last.step_timing,
        **dataclasses.asdict(run.info()),
        "attempts": [dataclasses.asdict(attempt) for attempt in run.attempts],
        "hosts": [dataclasses.asdict(host) for host in run.hosts],
        "events": run.events,
        "links": run.links(),
        "store": run.store,
        "tensorboard_dir": run.tensorboard_dir,
    }
