"""Opens a store and finds runs in it."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
from collections.abc import Sequence

from mldiag.model.errors import NotFoundError, StoreError
from mldiag.model.setting_values import store_location
from mldiag.model.user_texts import parse_tags
from mldiag.settings import load_settings
from mldiag.store.backends.drivers import check_driver
from mldiag.store.backends.files import Files
from mldiag.store.edits import Edits
from mldiag.store.formats.layout import RUNS, RunLayout
from mldiag.store.formats.records import Pointer, decode
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles


def open_store(uri: str | os.PathLike[str] | None = None) -> Store:
    """Opens a store for reading.

    :param uri: A folder, or a URL such as ``s3://bucket/prefix``. By default, the configured store.
    :return: The store, whose ``runs()`` and ``run()`` read its runs.
    :raises SettingError: If the location or its credentials are invalid, or its driver is not installed.
    """
    location = load_settings().store if uri is None else store_location(uri)
    check_driver(location)
    return Store(location)


class Store:
    """The runs in one folder or bucket. Get one from ``open_store``.

    :ivar location: The store's absolute path or URL.
    :ivar problems: A message for each file that the last call of ``runs`` could not read.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.problems: list[str] = []
        self._files = Files(location)

    def runs(self, *, tags: str | Sequence[str] = (), deleted: bool = False) -> list[Run]:
        """Returns the runs, the most recently started first. Damaged ones are named in ``problems``.

        :param tags: Keeps the runs that have all of these tags.
        :param deleted: Returns the deleted runs, which are otherwise left out, in place of the others.
        :raises StoreError: If the store cannot be listed.
        """
        wanted = set(parse_tags(tags))
        return [r for r in self._all() if (r.deleted_at is not None) == deleted and wanted.issubset(r.tags)]

    def _all(self) -> list[Run]:
        def read(key: str) -> tuple[Run | None, list[str]]:
            try:
                return read_folder(self._files, RunLayout(key))
            except StoreError as error:  # one unreadable run must not hide the others
                return None, [str(error)]

        found = self._files.each(read, self._files.names(RUNS))
        self.problems = [problem for _, problems in found for problem in problems]
        runs = [run for run, _ in found if run]
        return sorted(runs, key=lambda run: run.attempts[-1].started_at, reverse=True)

    def run(self, reference: str, *, deleted: bool = False) -> Run:
        """Returns one run, in its current state.

        :param reference: An id, a name (for the newest run of that name), a unique prefix of an id, or
            ``latest``. The latest is the run that the last command or task started, never a child run.
        :param deleted: Searches the deleted runs in place of the others. A whole id finds either kind.
        :raises NotFoundError: If no run matches, or the prefix matches several.
        :raises StoreError: If the store, or every status of that run, cannot be read.
        """
        exact = read_run(self._files, reference)
        if exact:
            return exact
        stored = self._all()
        runs = [run for run in stored if (run.deleted_at is not None) == deleted]
        for run in runs:
            if run.parent is None if reference == "latest" else reference == run.name:
                return run
        if renamed := [run for run in runs if reference == run.recorded_name]:
            return renamed[0]
        matches = [run for run in runs if reference and run.id.startswith(reference)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            ids = ", ".join(run.id for run in matches[:5])
            raise NotFoundError(f"{reference!r} starts {len(matches)} run ids ({ids}). Give more of the id.")
        hint = "`mldiag runs` lists them." if stored else "It is empty: check --store or MLDIAG_STORE."
        if deleted:
            hint = "`mldiag runs --deleted` lists them."
        elif gone := [run.id for run in stored if reference == run.name]:
            hint = f"One of that name is deleted. `mldiag restore {shlex.quote(gone[0])}` brings it back."
        missing = f"{self.location} has no {'deleted run' if deleted else 'run'} {reference!r}."
        raise NotFoundError(" ".join([missing, hint, *self.problems[:1]]))


def read_run(files: Files, run_id: str) -> Run | None:
    """Returns the run with this exact id, or None. Raises StoreError if all its statuses are unreadable."""
    run, problems = read_folder(files, RunLayout.of(run_id))
    if problems and not run:
        raise StoreError(problems[0])
    return run


def read_folder(files: Files, layout: RunLayout) -> tuple[Run | None, list[str]]:
    """Returns the run in a folder, if any status is readable, and a message for each unreadable one."""
    source = RunFiles(files, layout)
    statuses = source.statuses()
    source.read_edits()
    return Run(source, statuses) if statuses else None, source.problems


def locate_run(home: str, allowed: Sequence[str], run_id: str) -> tuple[list[Run], str | None]:
    """Returns the run from each store that holds attempts of it, and a message if a store is off limits.

    Pointers in the ``home`` store are followed only into ``allowed`` locations.
    """
    stores, refused = stores_of(home, allowed, RunLayout.of(run_id))
    runs = [run for store in stores if (run := read_run(Files(store), run_id))]
    refusal = refused and (
        f"Run {run_id} is stored in {refused}. An administrator can add that to allowed_stores."
    )
    return share_edits(runs), refusal


def share_edits(parts: list[Run]) -> list[Run]:
    """Gives the parts of a run that different stores hold the same name, note, tags and deletion."""
    edits = functools.reduce(Edits.merged, (part.source.edits for part in parts), Edits())
    for part in parts:
        part.source.edits = edits
        part.source.elsewhere = [status for other in parts if other is not part for status in other.writers()]
    return parts


def newest_part(parts: Sequence[Run]) -> Run:
    """Returns the part of a run that has its last attempt."""
    return max(parts, key=lambda run: run.attempts[-1].started_at)


def stores_of(home: str, allowed: Sequence[str], layout: RunLayout) -> tuple[list[str], str | None]:
    """Returns the stores to search for a run, ``home`` first, and one that holds it but is not allowed."""
    files, elsewhere = Files(home), set()
    for name in files.names(layout.locations):
        path = f"{layout.locations}/{name}"
        with contextlib.suppress(FileNotFoundError):  # deleted meanwhile
            data = files.read(path)
            try:
                elsewhere.add(decode(Pointer, data).store)
            except StoreError as error:
                raise StoreError(f"{files.address(path)} cannot be used. {error}") from None
    elsewhere.discard(home)
    permitted = sorted(store for store in elsewhere if lies_within(store, allowed))
    return [home, *permitted], min(elsewhere.difference(permitted), default=None)


def lies_within(location: str, allowed: Sequence[str]) -> bool:
    """Returns whether a location is one of the ``allowed`` ones or below one, after resolving links."""

    def resolved(path: str) -> str:
        return (path if "://" in path else os.path.realpath(path)).rstrip("/") + "/"

    if ".." in location.split("/") or "::" in location:  # "::" chains fsspec drivers
        return False
    return any(resolved(location).startswith(resolved(prefix)) for prefix in allowed)
