"""Which stored columns a series' name stands for. It needs no points, only what the writers hold."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from mldiag.console.curves.chunks import Writer
from mldiag.model import names
from mldiag.model.captures import Capture
from mldiag.store.attempts import lowest_rank
from mldiag.store.series import MEASURED


@dataclass
class Source:
    """One attempt's part of a series."""

    group: str
    rank: int | None
    host: str
    captures: list[Capture]  # of all the attempt's hosts
    writers: dict[str, Writer] = field(default_factory=dict)  # by key; more than one if an agent restarted
    columns: set[str] = field(default_factory=set)  # the name itself, or the measured step times

    @property
    def key(self) -> Hashable:
        return (tuple(self.writers), self.group, self.rank, frozenset(self.columns))


def sources_of(
    attempts: Sequence[Sequence[Writer]], name: str, rank: int | None = None, host: str | None = None
) -> list[Source]:
    """By default, of the lowest rank that recorded it. Empty if there is no such series."""
    candidates = [_candidates(writers, name, rank, host) for writers in attempts]
    _, chosen_rank = min((key for each in candidates for key in each), default=(0, 0))
    chosen = []
    for each in candidates:
        # Attempt by attempt: one may have died before the script's own first record.
        if keys := [key for key in each if key[1] == chosen_rank]:
            chosen.append(each[min(keys)])
            if name in chosen[-1].columns:
                chosen[-1].columns = {name}
    return chosen


def groups_of(attempts: Sequence[Sequence[Writer]]) -> dict[str, str]:
    """Each series' name, with the group that counts for it."""
    stored = {
        (names.GROUPS.index(group), name)
        for writers in attempts
        for writer in writers
        for name, tables in writer.contents.tables.items()
        for group, _ in tables
        if group in names.GROUPS
    }
    found: dict[str, str] = {}
    for order, name in sorted(stored):
        group = names.GROUPS[order]
        found.setdefault(
            names.STEP_TIME if group in names.TIMING_GROUPS and name in MEASURED else name, group
        )
    return found


def _candidates(
    writers: Sequence[Writer], name: str, rank: int | None, host: str | None
) -> dict[tuple[int, int], Source]:
    captures = [capture for writer in writers for capture in writer.status.captures]
    found: dict[tuple[int, int], Source] = {}
    for writer in sorted(writers, key=lambda writer: lowest_rank(writer.status)):
        status = writer.status
        for group, own_rank, column in _columns(writer, name) if host in (None, status.host) else ():
            if rank is None or rank in (status.ranks if own_rank is None else [own_rank]):
                key = (names.GROUPS.index(group), own_rank or 0)
                source = found.setdefault(key, Source(group, own_rank, status.host, captures))
                # One host speaks for a system series, and for a rank that several hosts claim.
                if source.host == status.host:
                    source.writers[writer.key] = writer
                    source.columns.add(column)
    return found


def _columns(writer: Writer, name: str) -> Iterator[tuple[str, int | None, str]]:
    for column in {name, *(MEASURED if name == names.STEP_TIME else ())}:
        for group, rank in writer.contents.tables.get(column, ()):
            if group in (names.GROUPS if column == name else names.TIMING_GROUPS):
                yield group, rank, column
