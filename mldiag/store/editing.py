"""Renames, annotates, tags, deletes and restores runs, by adding edits to the store."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mldiag.model.concurrency import each_of
from mldiag.model.errors import MLDiagError, NotFoundError, SettingError
from mldiag.model.secrets import Masker
from mldiag.model.user_texts import MOST_TAGS, checked_name, checked_note, masked_tags, parse_tags
from mldiag.store.backends.files import Files
from mldiag.store.catalog import read_run, share_edits, stores_of
from mldiag.store.edits import Edit, Edits, Fact, Kind
from mldiag.store.formats import layout
from mldiag.store.formats.records import Pointer, encode
from mldiag.store.lineage import Lineage
from mldiag.store.run import Run

MOST_EDITS = 1000  # of one run. Each names all the earlier ones, and each reader lists them.


class EditRefusedError(MLDiagError):
    """A run cannot be changed in that way now. The message gives the reason."""


@dataclass
class Outcome:
    """What became of a request to change several runs. A run that was already as requested is in neither."""

    changed: list[Run] = field(default_factory=list)  # as they were before, child runs included
    refused: list[tuple[Run, str]] = field(default_factory=list)


class RunEditor:
    """Changes runs in the name of one user. Methods raise StoreError, and SettingError for invalid text.

    A run is given as its parts, which ``find`` returns: the run from each store that holds attempts of it.
    """

    def __init__(self, home: str, allowed: Sequence[str], by: str) -> None:
        self._home, self._allowed, self._by = home, allowed, by
        self._masker = Masker()
        self._masker.learn_environment(os.environ)

    def find(self, run_id: str, also_in: Iterable[str] = ()) -> list[Run]:
        """Returns a run's parts, the one with the newest attempt last. Raises NotFoundError."""
        stores = [*stores_of(self._home, self._allowed, layout.RunLayout.of(run_id))[0], *also_in]
        parts = [run for store in dict.fromkeys(stores) if (run := read_run(Files(store), run_id))]
        if not parts:
            raise NotFoundError(f"There is no run {run_id!r}.")
        return sorted(share_edits(parts), key=lambda run: run.attempts[-1].started_at)

    def edit(
        self,
        parts: Sequence[Run],
        name: str | None = None,
        note: str | None = None,
        add_tags: object = (),
        remove_tags: object = (),
    ) -> bool:
        """Changes a run, and returns whether anything differs. An empty name restores the recorded one."""
        run, new, old = _newest(parts), list[tuple[Kind, str]](), list[Fact]()
        edits = run.source.edits
        if name is not None and (name := checked_name(name, self._masker) or run.recorded_name) != run.name:
            old += edits.of("name")
            new += [("name", name)] if name != run.recorded_name else []
        if note is not None and (note := checked_note(note, self._masker)) != run.note:
            old += edits.of("note")
            new += [("note", note)] if note else []
        added, removed = set(masked_tags(parse_tags(add_tags), self._masker)), set(parse_tags(remove_tags))
        if both := added & removed:
            raise SettingError(f"The tag {min(both)!r} cannot be both added and removed.")
        added, removed = added.difference(run.tags), removed.intersection(run.tags)
        if added and len(run.tags) + len(added) - len(removed) > MOST_TAGS:
            raise EditRefusedError(f"A run can have {MOST_TAGS} tags. Remove some first.")
        old += [fact for fact in edits.of("tag") + edits.of("untag") if fact.value in added | removed]
        new += [("tag", tag) for tag in added]
        new += [("untag", tag) for tag in removed.intersection(run.recorded_tags)]
        if not (new or old):
            return False
        if run.deleted_at is not None:
            raise EditRefusedError("It is deleted. Restore it first.")
        if len(edits.ids) >= MOST_EDITS:
            raise EditRefusedError(f"It has been edited {MOST_EDITS:,} times, which is the limit.")
        self._write(parts, new, old)
        return True

    def _why_not_deletable(self, parts: Sequence[Run]) -> str | None:
        """Returns the reason why a run cannot be deleted now, in a sentence or two."""
        run = _newest(parts)
        if _is_running(parts):
            return "It is still running. Delete it after it has ended."
        if run.parent is not None:
            if _is_running(self._relative(run, run.parent)):
                return "Its parent is still running. Delete it after that has ended."
        elif Lineage([self._home, *_stores(parts)], run.task, run.recorded_name, self._allowed).is_pinned(
            run
        ):
            return "It is its task's pinned baseline. Unpin it or pin another run first."
        return None

    def delete(self, runs: Sequence[Sequence[Run]], dry_run: bool = False) -> Outcome:
        """Deletes runs with their child runs, until they are restored or ``mldiag gc`` removes them."""
        outcome = Outcome()
        wanted = [parts for parts in runs if _newest(parts).deleted_at is None]
        accepted = self._accepted(wanted, self._why_not_deletable, outcome)
        if dry_run:
            return outcome

        def mark(parts: Sequence[Run], children: Iterable[str] = ()) -> None:
            writers = " ".join(sorted({status.writer for part in parts for status in part.writers()}))
            new: list[tuple[Kind, str]] = [("deleted", writers)]
            new += [("deleted_child", child) for child in children]
            self._write(parts, new, parts[-1].source.edits.of("deleted"))
            outcome.changed.append(_newest(parts))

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
        outcome, given = Outcome(), {parts[-1].id for parts in runs}

        def why_not(parts: Sequence[Run]) -> str | None:
            run = _newest(parts)
            parent = self._relative(run, run.parent) if run.parent and run.parent not in given else []
            if parent and _newest(parent).deleted_at is not None:
                return f"Its parent is deleted. Restore that first: it is run {run.parent}."
            return None

        def unmark(parts: Sequence[Run], also: Sequence[Fact] = ()) -> None:
            if deletions := parts[-1].source.edits.of("deleted"):
                self._write(parts, [], [*deletions, *also])
                outcome.changed.append(_newest(parts))

        def with_children(parts: Sequence[Run]) -> None:
            edits = parts[-1].source.edits
            deletions = {fact.edit for fact in edits.of("deleted")}
            facts = [fact for fact in edits.of("deleted_child") if fact.edit in deletions]
            self._each(unmark, self._relatives([(_newest(parts), fact.value) for fact in facts]))
            unmark(parts, facts)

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
        outcome.refused += [(_newest(parts), reason) for parts, reason in reasons if reason]
        return [parts for parts, reason in reasons if not reason]

    def _by_parent(self, runs: Sequence[Sequence[Run]]) -> list[tuple[list[Run], list[Sequence[Run]]]]:
        """Groups the child runs by their parent, which is read again. Those of a deleted one are left out."""
        children = defaultdict(list)
        for parts in runs:
            if parts[-1].parent is not None:
                children[parts[-1].parent].append(parts)
        found = [(self._relative(own[0][-1], parent), own) for parent, own in children.items()]
        return [(parent, own) for parent, own in found if not parent or _newest(parent).deleted_at is None]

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

    def _write(self, parts: Sequence[Run], new: Sequence[tuple[Kind, str]], old: Sequence[Fact]) -> None:
        """Stores an edit beside each part of the run, and then tells every index to read the run again."""
        if not (parts and (new or old)):
            return
        run, now = _newest(parts), time.time()
        before: Edits = run.source.edits
        own = f"{len(before.ids) + 1:06d}-{os.urandom(4).hex()}"
        facts = [*before.facts.difference(old), *(Fact(*each, own, self._by, now) for each in new)]
        facts.sort(key=lambda fact: (fact.edit, fact.kind, fact.value))
        data = encode(Edit(own, self._by, now, sorted(before.ids), facts))
        for part in parts:
            part.source.files.write(part.source.layout.edit(own), data)
        announced = {part.store: part for part in parts}
        if self._home not in announced and Files(self._home).names(run.source.layout.locations):
            announced[self._home] = run
        for store, part in announced.items():
            status = part.writers()[-1]
            pointer = Pointer(part.id, status.attempt, part.store, status.started_at)
            Files(store).write(layout.edit_pointer(status.writer, own, now), encode(pointer))


def _newest(parts: Sequence[Run]) -> Run:
    return max(parts, key=lambda run: run.attempts[-1].started_at)


def _stores(parts: Sequence[Run]) -> list[str]:
    return [part.store for part in parts]


def _is_running(parts: Sequence[Run]) -> bool:
    return any(attempt.state == "running" for part in parts for attempt in part.attempts)


def _pipelines(parts: Sequence[Run]) -> set[object]:
    return {status.task and status.task.of_pipeline for part in parts for status in part.writers()}
