"""Deletes and restores runs with their child runs, by adding edits. ``mldiag gc`` removes the files."""

from __future__ import annotations

import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mldiag.model.concurrency import each_of
from mldiag.model.errors import NotFoundError
from mldiag.store.catalog import newest_part
from mldiag.store.editing import RunEditor
from mldiag.store.edits import Fact, Kind
from mldiag.store.lineage import Lineage
from mldiag.store.run import Run

_TOO_LATE = "It was deleted over a week ago, and `mldiag gc` has begun to remove it."


@dataclass
class Outcome:
    """What became of a request to change several runs. A run that was already as requested is in neither."""

    changed: list[Run] = field(default_factory=list)  # as they were before, child runs included
    refused: list[tuple[Run, str]] = field(default_factory=list)


class DeletingEditor(RunEditor):
    """An editor that can also delete and restore runs."""

    def _why_not_deletable(self, parents: Mapping[str, list[Run]], parts: Sequence[Run]) -> str | None:
        """Returns the reason why a run cannot be deleted now, in a sentence or two."""
        run = newest_part(parts)
        if _is_running(parts):
            return "It is still running. Delete it after it has ended."
        if run.parent is not None:
            if _is_running(parents[run.id]):
                return "Its parent is still running. Delete it after that has ended."
            return None
        stores = [self._home, *(part.store for part in parts)]
        if Lineage(stores, run.task, run.recorded_name, self._allowed).is_pinned(run):
            return "It is its task's pinned baseline. Unpin it or pin another run first."
        return None

    def delete(self, runs: Sequence[Sequence[Run]], dry_run: bool = False) -> Outcome:
        """Deletes runs with their child runs, until they are restored or ``mldiag gc`` removes them."""
        outcome = Outcome()
        wanted = [parts for parts in runs if newest_part(parts).deleted_at is None]
        why_not = functools.partial(self._why_not_deletable, self._parents(wanted))
        accepted = self._accepted(wanted, why_not, outcome)
        if dry_run:
            return outcome

        def mark(parts: Sequence[Run], children: Iterable[str] = ()) -> None:
            writers = " ".join(sorted({status.writer for part in parts for status in part.writers()}))
            new: list[tuple[Kind, str]] = [("deleted", writers)]
            new += [("deleted_child", child) for child in children]
            self._write(parts, new, parts[-1].source.edits.of("deleted"))
            outcome.changed.append(newest_part(parts))

        # Children go first, so that repeating a deletion that was interrupted finishes it.
        def with_children(parts: Sequence[Run]) -> None:
            children = [(part, child) for part in parts for child in part.children]
            self._each(mark, self._relatives(children))
            mark(parts, [child for _, child in children])

        self._each(with_children, [parts for parts in accepted if parts[-1].parent is None])
        for parent, children in self._by_parent(accepted):
            self._each(mark, children)
            self._write(parent, [("deleted_child", parts[-1].id) for parts in children], [])
        return outcome

    def restore(self, runs: Sequence[Sequence[Run]]) -> Outcome:
        """Restores deleted runs, with the child runs that were deleted together with them."""
        outcome, given, parents = Outcome(), {parts[-1].id for parts in runs}, self._parents(runs)

        def why_not(parts: Sequence[Run]) -> str | None:
            run = newest_part(parts)
            parent = parents.get(run.id, [])
            if parent and run.parent not in given and newest_part(parent).deleted_at is not None:
                return f"Its parent is deleted. Restore that first: it is run {run.parent}."
            return _TOO_LATE if any(map(_is_being_removed, [*parts, *parent])) else None

        def unmark(parts: Sequence[Run], also: Sequence[Fact] = ()) -> None:
            if deletions := parts[-1].source.edits.of("deleted"):
                self._write(parts, [], [*deletions, *also])
                if any(map(_is_being_removed, parts)):  # gc may have read the edits before this one
                    outcome.refused.append((newest_part(parts), _TOO_LATE))
                else:
                    outcome.changed.append(newest_part(parts))

        def with_children(parts: Sequence[Run]) -> None:
            edits = parts[-1].source.edits
            deletions = {fact.edit for fact in edits.of("deleted")}
            facts = [fact for fact in edits.of("deleted_child") if fact.edit in deletions]
            children = self._relatives([(newest_part(parts), fact.value) for fact in facts])
            self._each(unmark, children)
            stored = {child[-1].id for child in children}  # gc may have removed some, which stay unlisted
            unmark(parts, [fact for fact in facts if fact.value in stored])

        accepted = self._accepted(runs, why_not, outcome)
        self._each(with_children, [parts for parts in accepted if parts[-1].parent is None])
        done = {run.id for run in outcome.changed}
        for parent, children in self._by_parent([parts for parts in accepted if parts[-1].id not in done]):
            self._each(unmark, children)
            ids, facts = {parts[-1].id for parts in children}, parent and parent[-1].source.edits
            self._write(parent, [], [f for f in facts.of("deleted_child") if f.value in ids] if facts else [])
        return outcome

    def _accepted(
        self, runs: Sequence[Sequence[Run]], why_not: Callable[[Sequence[Run]], str | None], outcome: Outcome
    ) -> list[Sequence[Run]]:
        runs = list({parts[-1].id: parts for parts in runs}.values())
        reasons = list(zip(runs, each_of(why_not, runs, self._is_remote), strict=True))
        outcome.refused += [(newest_part(parts), reason) for parts, reason in reasons if reason]
        return [parts for parts, reason in reasons if not reason]

    def _by_parent(self, runs: Sequence[Sequence[Run]]) -> list[tuple[list[Run], list[Sequence[Run]]]]:
        """Groups the child runs by their parent, which is read again. Those of a deleted one are left out."""
        children = defaultdict(list)
        for parts in runs:
            if parts[-1].parent is not None:
                children[parts[-1].parent].append(parts)
        found = [(self._relative(own[0][-1], parent), own) for parent, own in children.items()]
        return [
            (parent, own) for parent, own in found if not parent or newest_part(parent).deleted_at is None
        ]

    def _parents(self, runs: Sequence[Sequence[Run]]) -> dict[str, list[Run]]:
        """Returns the parent's parts for each child run's id. A parent of many of them is read once."""
        children = [run for run in map(newest_part, runs) if run.parent is not None]
        keys = [(run.parent, run.store, frozenset(_pipelines([run]))) for run in children]
        alike = dict(zip(keys, children, strict=True))
        found = each_of(lambda run: self._relative(run, run.parent or ""), [*alike.values()], self._is_remote)
        parents = dict(zip(alike, found, strict=True))
        return {run.id: parents[key] for run, key in zip(children, keys, strict=True)}

    def _relative(self, run: Run, run_id: str) -> list[Run]:
        """Returns the parts of a run's parent or child, or none if it is gone or does not name the run."""
        try:
            parts = self.find(run_id, [run.store])
        except NotFoundError:
            return []
        # Any job can name any run as its parent or child, and rights were checked only on ``run``.
        is_related = run.id == parts[-1].parent or run_id == run.parent
        return parts if is_related and _pipelines(parts) <= _pipelines([run]) else []

    def _relatives(self, pairs: Sequence[tuple[Run, str]]) -> list[list[Run]]:
        return list(filter(None, each_of(lambda pair: self._relative(*pair), pairs, self._is_remote)))

    def _each(self, work: Callable[[Sequence[Run]], None], runs: Sequence[Sequence[Run]]) -> None:
        each_of(work, runs, self._is_remote)

    @property
    def _is_remote(self) -> bool:
        return any("://" in store for store in (self._home, *self._allowed))


def _is_being_removed(run: Run) -> bool:
    """Tells whether ``mldiag gc`` has begun to remove one part of a deleted run, or has finished."""
    if time.time() < (run.restorable_until or math.inf):
        return False
    files, place = run.source.files, run.source.layout
    paths = (place.removal_marker, place.status(run.writers()[-1].writer))
    marker, status = map(files.read_if_exists, paths)
    return marker is not None or status is None


def _is_running(parts: Sequence[Run]) -> bool:
    return any(attempt.state == "running" for part in parts for attempt in part.attempts)


def _pipelines(parts: Sequence[Run]) -> set[object]:
    return {status.task and status.task.of_pipeline for part in parts for status in part.writers()}
