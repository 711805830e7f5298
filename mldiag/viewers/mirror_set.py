"""Manages all the mirrors of one instance, inside its supervisor."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mldiag.index import runs_of_pipeline_run
from mldiag.model.concurrency import each_of
from mldiag.model.errors import MLDiagError, StoreError
from mldiag.settings import ConsoleSettings, Settings
from mldiag.store.backends.files import write_bytes
from mldiag.viewers import subjects
from mldiag.viewers.backends import BACKENDS
from mldiag.viewers.instance import Instance
from mldiag.viewers.located import LocatedRun, locate
from mldiag.viewers.mirror import Mirror

_SECONDS_FOR_A_RELOAD = 3.0
# Only the orchestrator knows when a pipeline run is over. After this, only a reload looks for new tasks.
_SECONDS_BETWEEN_TASKS = 600.0
_SEARCHES_BETWEEN_RETRIES = 4


class MirrorSet:
    """Keeps a mirror for each of an instance's runs, and adds a pipeline run's tasks as they start."""

    def __init__(
        self,
        instance: Instance,
        settings: Settings,
        options: ConsoleSettings,
        updating: Callable[[], contextlib.AbstractContextManager[Instance]],
        progress: Path,
    ) -> None:
        self._subject, self._backend = instance.subject, BACKENDS[instance.backend]
        self._root = Path(instance.folder, "mirror")
        self._settings, self._options, self._updating = settings, options, updating
        self._by_run: dict[str, Mirror] = {}
        self._folders = {run_id: shown.folder for run_id, shown in instance.runs.items()}
        self._lock = threading.Lock()
        self._search: threading.Thread | None = None
        self._searches, self._searched_at, self._search_problem = 0, time.monotonic(), ""
        self._progress_file = progress
        self._progress: dict[str, Any] = json.loads(progress.read_bytes()) if progress.exists() else {}
        progress.unlink(missing_ok=True)

    @property
    def _all(self) -> list[Mirror]:
        return list(self._by_run.values())

    def fill(self, runs: list[dict[str, Any]], session: Sequence[str] | None, allowed: list[str]) -> None:
        """Copies what the viewer opens on. The rest follows in the background. Raises StoreError."""
        self._settings = dataclasses.replace(self._settings, allowed_stores=tuple(allowed))
        mirrors = [self._follow(subjects.unpack(run)) for run in runs]
        if session and (attempt := mirrors[0].run.choose(attempt_id=session[0])):
            mirrors[0].copy_session(attempt, session[1])
        elif "scalars" in self._backend.shows:
            each_of(Mirror.copy_scalars, mirrors)
        else:
            mirrors[0].refresh(["traces"], wait=threading.TIMEOUT_MAX / 2)
            if problem := mirrors[0].problem(["traces"]):
                raise StoreError(problem)
        self.refresh(reload=False)

    def refresh(self, reload: bool) -> None:
        """Starts catching up with the runs. For a page ``reload``, it waits briefly for new data."""
        deadline = time.monotonic() + reload * _SECONDS_FOR_A_RELOAD
        if (search := self._search_for_tasks(reload)) and reload:
            search.join(_SECONDS_FOR_A_RELOAD)
        for mirror in self._all:
            mirror.refresh(self._backend.shows)
        for mirror in self._all if reload else ():
            mirror.refresh(self._backend.shows[:1], max(0.0, deadline - time.monotonic()))

    def are_loaded(self, get_json: Callable[[str], Any]) -> bool:
        folders = {
            str((mirror.folder / folder).relative_to(self._root))
            for mirror in self._all
            for folder in mirror.scalar_folders
        }
        return self._backend.has_loaded(folders, get_json)

    def has_content(self) -> bool:
        return any(
            mirror.attempts_shown or any(a.traces() for a in mirror.run.attempts) for mirror in self._all
        )

    def report(self) -> dict[str, Any]:
        problems = [p for mirror in self._all for each in mirror.run.attempts for p in each.run.problems]
        shown = {mirror.run.id: sorted(mirror.attempts_shown) for mirror in self._all}
        return {"attempts_shown": shown, "problems": problems}

    def state(self) -> str:
        """Returns "live", "complete", or "failing" and the reason, for the script in the viewer's page."""
        shows = self._backend.shows
        problems = [self._search_problem, *(mirror.problem(shows) for mirror in self._all)]
        if problem := next(filter(None, problems), None):
            return f"failing {quote(problem[:500], errors='replace')}"
        complete = all(mirror.complete(shows) for mirror in self._all)
        return "complete" if complete and not self._expects_tasks() else "live"

    def save_progress(self) -> None:
        """Stops copying, and saves the progress so that the next supervisor reads nothing twice."""
        self._lock.acquire()
        with contextlib.suppress(OSError):
            progress = self._progress | {run_id: mirror.freeze() for run_id, mirror in self._by_run.items()}
            if self._root.exists():
                write_bytes(self._progress_file, json.dumps(progress).encode())

    def _follow(self, run: LocatedRun) -> Mirror:
        if run.id not in self._folders:  # a console has added it to the record, or ``_resolve`` has
            with self._updating() as instance:
                self._folders[run.id] = instance.runs[run.id].folder
        with self._lock:
            if run.id not in self._by_run:
                folder = self._root / self._folders[run.id]
                find = functools.partial(self._resolve, run.id)
                self._by_run[run.id] = Mirror(folder, run, find, self._progress.get(run.id))
            self._by_run[run.id].follow(run)
            return self._by_run[run.id]

    def _resolve(self, run_id: str) -> LocatedRun:
        """Rereads a run, and records the rights that it requires before any of it is copied."""
        run, known = locate(self._settings, run_id), self._by_run.get(run_id)
        if run.attempts and (known is None or _writers(run) - _writers(known.run)):
            peers = [] if known else [*(mirror.run for mirror in self._all), run]
            described = subjects.describe(peers, self._subject.kind)
            with self._updating() as instance:
                if described and run_id not in instance.runs:
                    subjects.add_runs(instance, {run_id: described[run_id]})
                subjects.record_requirements(instance, run)
        return run

    def _expects_tasks(self) -> bool:
        if self._subject.task is None:
            return False
        heartbeats = [
            w.heartbeat_at for mirror in self._all for each in mirror.run.attempts for w in each.writers
        ]
        return time.time() - max(heartbeats, default=0) < _SECONDS_BETWEEN_TASKS

    def _search_for_tasks(self, at_once: bool) -> threading.Thread | None:
        interval = 2.0 if self._settings.store_is_local else 10.0
        with self._lock:
            due = time.monotonic() - self._searched_at >= interval and (at_once or self._expects_tasks())
            if self._subject.task and due and not (self._search and self._search.is_alive()):
                self._search = threading.Thread(target=self._add_tasks, daemon=True)
                self._search.start()
            return self._search

    def _add_tasks(self) -> None:
        assert self._subject.task is not None
        self._searches += 1
        try:
            for run_id in runs_of_pipeline_run(self._settings, self._options, self._subject.task):
                if self._needs_check(run_id) and (run := self._resolve(run_id)).attempts:
                    self._follow(run).refresh(self._backend.shows)
            self._search_problem = ""
        except MLDiagError as error:
            self._search_problem = str(error)
        self._searched_at = time.monotonic()

    def _needs_check(self, run_id: str) -> bool:
        if known := self._by_run.get(run_id):
            may_be_retried = known.run.attempts[-1].attempt.state in ("failed", "lost")
            return may_be_retried and self._searches % _SEARCHES_BETWEEN_RETRIES == 0
        if len(self._by_run) >= subjects.MAX_RUNS:
            raise MLDiagError(f"A TensorBoard shows at most {subjects.MAX_RUNS} runs.")
        return True


def _writers(run: LocatedRun) -> set[tuple[str, str, object]]:
    return {(each.run.store, w.writer, w.task) for each in run.attempts for w in each.writers}
