"""What users have changed about a run: its name, note and tags, and whether it is deleted.

Each edit is a file that is never changed. It holds all the facts that stand after it, and names every edit
that it is based on. A reader therefore needs only the newest file, and any that was written at the same time.
An edit removes only facts that its author had read, so the result does not depend on anyone's clock.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

RESTORABLE_FOR = 7 * 86400.0

# "untag" hides a tag that the job gave. "deleted" lists the run's writers, so that a later attempt brings the
# run back. "deleted_child" has the id of a child run, so that a parent lists its children without a request.
Kind = Literal["name", "note", "tag", "untag", "deleted", "deleted_child"]


@dataclass(frozen=True)
class Fact:
    """One thing that an edit has said about a run."""

    kind: Kind
    value: str
    edit: str  # the id of the edit that said it
    by: str
    at: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.at) and 0 <= self.at < 1e11):
            raise ValueError("a time is out of range")


@dataclass(frozen=True)
class Edit:
    """The file of one edit."""

    id: str
    by: str
    at: float
    based_on: list[str]  # the ids of all the edits that its author had read
    facts: list[Fact]


@dataclass(frozen=True)
class Edits:
    """The combined result of some of a run's edits."""

    ids: frozenset[str] = frozenset()
    facts: frozenset[Fact] = field(default_factory=frozenset)

    @classmethod
    def up_to(cls, edit: Edit) -> Edits:
        return cls(frozenset([edit.id, *edit.based_on]), frozenset(edit.facts))

    def merged(self, other: Edits) -> Edits:
        """Keeps each fact, unless the other side has read its edit and has removed it since."""
        new_here = {fact for fact in self.facts if fact.edit not in other.ids}
        new_there = {fact for fact in other.facts if fact.edit not in self.ids}
        return Edits(self.ids | other.ids, (self.facts & other.facts) | new_here | new_there)

    def of(self, kind: Kind) -> list[Fact]:
        """Returns the facts of one kind, the oldest first."""
        found = (fact for fact in self.facts if fact.kind == kind)
        return sorted(found, key=lambda fact: (fact.at, fact.edit, fact.value))

    def values(self, kind: Kind) -> list[str]:
        return list(dict.fromkeys(fact.value for fact in self.of(kind)))

    def tags(self, of_job: Iterable[str]) -> list[str]:
        return sorted({*of_job}.difference(self.values("untag")).union(self.values("tag")))

    def deletion(self, writers: Collection[str]) -> Fact | None:
        """Returns the latest deletion, unless the run has gained a writer since."""
        covering = [fact for fact in self.of("deleted") if set(fact.value.split()).issuperset(writers)]
        return covering[-1] if covering else None


def read_edits(ids: Iterable[str], read: Callable[[str], Edit | None]) -> Edits:
    """Combines the edits with these ids. An id starts with its place in the order, so most are never read."""
    edits = Edits()
    for each in sorted(ids, reverse=True):
        if each not in edits.ids and (edit := read(each)):
            edits = edits.merged(Edits.up_to(edit))
    return edits
