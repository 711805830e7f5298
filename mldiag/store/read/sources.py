"""Chooses the stored columns that make up a series. It needs only their names, and reads no points."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mldiag.model import names
from mldiag.store.attempts import lowest_rank
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.series import MEASURED


class AttemptChunks(NamedTuple):
    """The chunk readers of one attempt."""

    number: int  # from 1
    writers: Sequence[WriterChunks]


@dataclass
class ColumnSource:
    """Says where one attempt's points of a series are stored."""

    attempt: AttemptChunks
    group: str
    rank: int | None
    host: str
    writers: list[WriterChunks] = field(default_factory=list)  # more than one if an agent was restarted
    columns: set[str] = field(default_factory=set)  # the name itself, or the measured step times


def sources_of(
    attempts: Sequence[AttemptChunks],
    name: str,
    rank: int | None = None,
    host: str | None = None,
    group: str | None = None,
) -> list[ColumnSource]:
    """Returns a source for each attempt that has the series; by default, of the lowest rank with it."""
    candidates = [_candidates(attempt, name, rank, host) for attempt in attempts]
    if group:
        candidates = [{k: own for k, own in each.items() if own.group == group} for each in candidates]
    _, chosen_rank = min((key for each in candidates for key in each), default=(0, 0))
    chosen = []
    for each in candidates:
        # The group is chosen for each attempt: one may have died before the script's first record.
        if keys := [key for key in each if key[1] == chosen_rank]:
            chosen.append(each[min(keys)])
            if name in chosen[-1].columns:
                chosen[-1].columns = {name}
    return chosen


def shown_name(group: str, column: str) -> str:
    return names.STEP_TIME if group in names.TIMING_GROUPS and column in MEASURED else column


def groups_of(attempts: Iterable[AttemptChunks]) -> dict[str, str]:
    """Returns each series' name, with the group that takes precedence for it."""
    stored = {
        (names.GROUPS.index(group), shown_name(group, name))
        for attempt in attempts
        for writer in attempt.writers
        for name, tables in list(writer.contents.tables.items())
        for group, _ in list(tables)
        if group in names.GROUPS
    }
    found: dict[str, str] = {}
    for order, name in sorted(stored):
        found.setdefault(name, names.GROUPS[order])
    return found


def recorders_of(
    attempts: Iterable[AttemptChunks], name: str, rank: int | None = None, host: str | None = None
) -> list[tuple[int | None, str | None]]:
    """Returns the (rank, host) pairs that together select every point of a series exactly once."""
    found: dict[int | None, list[set[str]]] = {}
    for attempt in attempts:
        hosts: dict[int | None, set[str]] = {}
        for writer, _, own_rank, _ in _stored(attempt, name, rank, host):
            hosts.setdefault(own_rank, set()).add(writer.status.host)
        for own_rank, each in hosts.items():
            found.setdefault(own_rank, []).append(each)
    chosen: list[tuple[int | None, str | None]] = []
    for own_rank in sorted(found, key=lambda each: each or 0):
        # A retry may run on another host, and its rank's series goes on there.
        if all(len(each) == 1 for each in found[own_rank]):
            chosen.append((rank if own_rank is None else own_rank, host))
        else:
            chosen += [(own_rank, each) for each in sorted(set().union(*found[own_rank]))]
    return chosen


def _candidates(
    attempt: AttemptChunks, name: str, rank: int | None, host: str | None
) -> dict[tuple[int, int], ColumnSource]:
    found: dict[tuple[int, int], ColumnSource] = {}
    for writer, group, own_rank, column in _stored(attempt, name, rank, host):
        key = (names.GROUPS.index(group), own_rank or 0)
        source = found.setdefault(key, ColumnSource(attempt, group, own_rank, writer.status.host))
        # Only one host is read for a system series, and for a rank that several hosts claim.
        if source.host == writer.status.host:
            source.columns.add(column)
            if writer not in source.writers:
                source.writers.append(writer)
    return found


def _stored(
    attempt: AttemptChunks, name: str, rank: int | None, host: str | None
) -> Iterator[tuple[WriterChunks, str, int | None, str]]:
    columns = [name, *(MEASURED if name == names.STEP_TIME else ())]
    for writer in sorted(attempt.writers, key=lambda writer: lowest_rank(writer.status)):
        status = writer.status
        for column in columns if host in (None, status.host) else ():
            for group, own_rank in list(writer.contents.tables.get(column, ())):
                is_of_rank = rank is None or rank in (status.ranks if own_rank is None else [own_rank])
                if is_of_rank and group in (names.GROUPS if column == name else names.TIMING_GROUPS):
                    yield writer, group, own_rank, column
