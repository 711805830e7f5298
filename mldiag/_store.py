"""``mldiag.open_store``: a store whose runs can be read, and also renamed, tagged, deleted and restored."""

from __future__ import annotations

import os
from collections.abc import Iterable

from mldiag.logs.definitions import home_store_of
from mldiag.settings import load_settings, local_user
from mldiag.store import catalog
from mldiag.store.deleting import DeletingEditor, Outcome
from mldiag.store.editing import EditRefusedError
from mldiag.store.run import Run


def open_store(uri: str | os.PathLike[str] | None = None) -> EditableStore:
    """Opens a store.

    :param uri: A folder, or a URL such as ``s3://bucket/prefix``. By default, the configured store.
    :return: The store, whose ``runs()`` and ``run()`` read its runs.
    :raises SettingError: If the location or its credentials are invalid, or its driver is not installed.
    """
    return EditableStore(catalog.open_store(uri).location)


class EditableStore(catalog.Store):
    """The runs in one folder or bucket. Get one from ``open_store``.

    A ``run`` parameter takes a run, or anything that ``run()`` takes. Methods raise NotFoundError for an
    unknown run before they change any, and StoreError if the store cannot be read or written.
    """

    def edit(
        self,
        run: Run | str,
        *,
        name: str | None = None,
        note: str | None = None,
        add_tags: str | Iterable[str] = (),
        remove_tags: str | Iterable[str] = (),
    ) -> Run:
        """Renames, annotates or tags a run, and returns it as it is then.

        :param name: The new name. An empty one restores the name that the job gave it.
        :param note: Replaces the note. An empty one removes it.
        :param add_tags: A list of tags, or a text with commas between them.
        :param remove_tags: The same.
        :raises SettingError: If a text is too long, or holds a control character.
        :raises MLDiagError: If the run is deleted, or would have too many tags.
        """
        found = self.run(run) if isinstance(run, str) else run
        editor = self._editor(home_store_of(found))
        try:
            editor.edit(editor.find(found.id, [found.store]), name, note, add_tags, remove_tags)
        except EditRefusedError as error:
            raise EditRefusedError(f"Run {found.id} is not changed. {error}") from None
        return editor.find(found.id, [found.store])[-1]

    def delete(self, *runs: Run | str) -> None:
        """Deletes runs with their child runs. ``mldiag gc`` removes them after a week.

        :raises MLDiagError: If one is running or is a pinned baseline. The others are deleted.
        """
        _raise_refusals("deleted", self.set_deleted(runs, True))

    def restore(self, *runs: Run | str) -> None:
        """Restores deleted runs, with the child runs that were deleted with them.

        :raises MLDiagError: If one is a child of a run that stays deleted. The others are restored.
        """
        _raise_refusals("restored", self.set_deleted(runs, False))

    def set_deleted(self, runs: Iterable[Run | str], deleted: bool) -> Outcome:
        """Deletes or restores runs, and returns which were ``changed`` and which ``refused``."""
        found = [self.run(run, deleted=not deleted) if isinstance(run, str) else run for run in runs]
        homes, outcome = {run: home_store_of(run) for run in found}, Outcome()
        for home in dict.fromkeys(homes.values()):
            editor = self._editor(home)
            parts = [editor.find(run.id, [run.store]) for run in found if homes[run] == home]
            done = editor.delete(parts) if deleted else editor.restore(parts)
            outcome.changed += done.changed
            outcome.refused += done.refused
        return outcome

    def _editor(self, home: str) -> DeletingEditor:
        return DeletingEditor(home, [*load_settings().allowed_stores, self.location], local_user())


def _raise_refusals(verb: str, outcome: Outcome) -> None:
    if outcome.refused:
        raise EditRefusedError(
            "\n".join(f"Run {run.id} is not {verb}. {why}" for run, why in outcome.refused)
        )
