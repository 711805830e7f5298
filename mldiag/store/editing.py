"""Renames, annotates and tags runs, by adding edits to the store."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence

from mldiag.model.errors import MLDiagError, NotFoundError, SettingError
from mldiag.model.secrets import Masker
from mldiag.model.user_texts import MOST_TAGS, checked_name, checked_note, masked_tags, parse_tags
from mldiag.store.backends.files import Files
from mldiag.store.catalog import newest_part, read_run, share_edits, stores_of
from mldiag.store.edits import Edit, Edits, Fact, Kind
from mldiag.store.formats import layout
from mldiag.store.formats.records import Pointer, encode
from mldiag.store.run import Run

MOST_EDITS = 1000  # of one run. Each names all the earlier ones, and each reader lists them.


class EditRefusedError(MLDiagError):
    """A run cannot be changed in that way now. The message gives the reason."""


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
        run, new, old = newest_part(parts), list[tuple[Kind, str]](), list[Fact]()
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

    def _write(self, parts: Sequence[Run], new: Sequence[tuple[Kind, str]], old: Sequence[Fact]) -> None:
        """Stores an edit beside each part of the run, and then tells every index to read the run again."""
        if not (parts and (new or old)):
            return
        run, now = newest_part(parts), time.time()
        before: Edits = run.source.edits
        # The pointers to the edits of all of a task's child runs differ only in this.
        own = f"{len(before.ids) + 1:06d}-{os.urandom(8).hex()}"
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
