"""A run's local copy for the viewers, which write caches into what they read and handle buckets badly."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from mldiag.analysis.traces.errors import TraceError
from mldiag.analysis.traces.stored import fetch_xplane
from mldiag.model.errors import StoreError
from mldiag.store.formats.event_masking import masked_events
from mldiag.store.formats.layout import event_file, session_folder, summary_folder
from mldiag.store.formats.records import Status
from mldiag.store.formats.trace_summaries import XPLANE, TraceFiles
from mldiag.viewers.located import LocatedAttempt, LocatedRun, RankTrace, polling_interval
from mldiag.viewers.mirrored_scalars import ChildWriters, copy_scalars

Content = Literal["scalars", "traces"]

_TRACES_AT_ONCE = threading.Semaphore(2)  # across mirrors: converting one takes much memory


@dataclasses.dataclass
class _CopyTask:
    """Copies scalars or traces on its own thread, so that a large trace does not delay the curves."""

    copy: Callable[[], None]
    thread: threading.Thread | None = None
    copied: LocatedRun | None = None  # the last snapshot of the run that was fully copied
    problem: str | None = None
    tried_at: float = -math.inf


class Mirror:
    """Keeps a local folder up to date with one run. It reads each chunk and trace only once.

    The ``copy`` methods raise StoreError, and may then be called again.
    """

    def __init__(
        self,
        folder: Path,
        run: LocatedRun,
        resolve: Callable[[], LocatedRun],
        progress: dict[str, Any] | None = None,
    ) -> None:
        """``progress`` is what ``freeze`` returned for the last mirror in this folder."""
        self.folder, self.run, self._resolve = folder, run, resolve
        progress = progress or {}
        self.scalar_folders: frozenset[str] = frozenset(progress.get("scalar_folders", ()))
        self._read_at = time.monotonic()
        self._scalars: dict[str, dict[str, Any]] = progress.get("scalars", {})
        self._next_piece: dict[str, int] = progress.get("next_piece", {})
        self._drafts: set[str] = set(progress.get("drafts", ()))
        self._children = ChildWriters()
        self._unconvertible: dict[Path, str] = {}  # with the reason
        self._locks: dict[object, threading.Lock] = {}
        self._tasks: dict[Content, _CopyTask] = {
            "scalars": _CopyTask(self.copy_scalars),
            "traces": _CopyTask(self._copy_traces),
        }

    @property
    def attempts_shown(self) -> set[str]:
        """The labels of the attempts that have scalars or summaries."""
        return {name.partition("/")[0] for name in (*self.scalar_folders, *self._next_piece.copy())}

    def freeze(self) -> dict[str, Any]:
        """Stops copying scalars for good, and returns the progress. Raises TimeoutError during a copy."""
        if not self._lock("scalars").acquire(timeout=0.5):
            raise TimeoutError
        return {
            "scalar_folders": sorted(self.scalar_folders),
            "scalars": self._scalars,
            "next_piece": self._next_piece,
            "drafts": sorted(self._drafts),
        }

    def complete(self, contents: Iterable[Content]) -> bool:
        """Returns whether the run has ended and these contents are fully copied."""
        run = self.run
        return not run.running and all(self._tasks[content].copied is run for content in contents)

    def problem(self, contents: Iterable[Content]) -> str | None:
        """Returns why the last refresh failed, if it did."""
        return next(filter(None, (self._tasks[content].problem for content in contents)), None)

    def follow(self, run: LocatedRun) -> None:
        """Switches to a newer snapshot of the run."""
        self.run, self._read_at = run, time.monotonic()

    def copy_scalars(self) -> None:
        # From chunks: the store's own event files lag by a minute, and a lost run never wrote its last.
        with self._lock("scalars"), self._writing():
            for attempt in self.run.attempts:
                for writer in attempt.writers:
                    self._copy_chunks(attempt, writer)
                    self._copy_summaries(attempt, writer)
                children = self._children.of(attempt)
                has_new = any(f"{each.writer}/{each.run_id}" not in self._scalars for each in children)
                labels = self._children.labels(attempt, children) if has_new else [""] * len(children)
                for child, label in zip(children, labels, strict=True):
                    self._copy_chunks(attempt, child, label)
            for name in sorted(self._drafts):
                _draft_of(self.folder / name).replace(self.folder / name)
                self._drafts.remove(name)

    def copy_session(self, attempt: LocatedAttempt, session: str) -> None:
        for trace in attempt.traces(session):
            try:
                self._copy_trace(attempt, trace)
            except TraceError as error:
                raise StoreError(str(error)) from None

    def refresh(self, contents: Iterable[Content], wait: float = 0.0) -> None:
        """Catches up in the background. Only requests to the viewer call this, so idling costs nothing."""
        tasks, now = [self._tasks[content] for content in contents], time.monotonic()
        with self._lock("threads"):
            for task in filter(self._is_due, tasks):
                task.thread = threading.Thread(target=self._catch_up, args=(task,), daemon=True)
                task.thread.start()
        for task in tasks:
            if task.thread and wait:
                task.thread.join(max(0.0, now + wait - time.monotonic()))

    def _is_due(self, task: _CopyTask) -> bool:
        if task.thread and task.thread.is_alive():
            return False
        if task.problem:
            return time.monotonic() - task.tried_at >= polling_interval(self.run)
        return task.copied is not self.run or self._is_stale()

    def _is_stale(self) -> bool:
        return self.run.running and time.monotonic() - self._read_at >= polling_interval(self.run)

    def _catch_up(self, task: _CopyTask) -> None:
        try:
            with self._lock("statuses"):
                if self._is_stale():
                    known, found = self.run, self._resolve()
                    if not found.attempts:
                        raise StoreError(f"Run {found.id} is no longer in the store.")
                    if self.run is known:  # unless a newer snapshot has arrived meanwhile
                        self.follow(found)
            run = self.run
            task.copy()
            task.copied, task.problem = run, None
        except StoreError as error:
            task.problem = str(error)
        task.tried_at = time.monotonic()

    def _copy_traces(self) -> None:
        for attempt in self.run.attempts:
            for trace in attempt.traces():
                with _TRACES_AT_ONCE, contextlib.suppress(TraceError):  # the profile's own link reports it
                    self._copy_trace(attempt, trace)

    def _copy_chunks(self, attempt: LocatedAttempt, writer: Status, label: str = "") -> None:
        """Copies one writer's scalars. A child run's curves go into a folder with its name."""

        def add(name: str, data: bytes) -> None:
            self._add(name, data)
            self.scalar_folders |= {name.rpartition("/")[0]}

        progress = self._scalars.setdefault(f"{writer.writer}/{writer.run_id}", {})
        copy_scalars(attempt, writer, progress, add, self._remove, label)

    def _remove(self, name: str) -> None:
        self._drafts.discard(name)
        for path in (self.folder / name, _draft_of(self.folder / name)):
            path.unlink(missing_ok=True)
        if not any((self.folder / name).parent.glob("events.*")):
            self.scalar_folders -= {name.rpartition("/")[0]}

    def _copy_summaries(self, attempt: LocatedAttempt, writer: Status) -> None:
        source, name = attempt.run.source, event_file(writer.writer, writer.started_at, 0)
        for folder, count in writer.summaries.items():
            path = f"{summary_folder(attempt.alias, writer.host, folder)}/{name}"
            for number in range(self._next_piece.get(path, 0), count):
                with contextlib.suppress(FileNotFoundError):
                    piece = source.files.read(source.layout.summary(writer, folder, number))
                    # Format 1 stored them unmasked.
                    self._add(path, masked_events(piece) if writer.last_steps is None else piece)
                self._next_piece[path] = number + 1

    def _add(self, name: str, data: bytes) -> None:
        """A new file stays hidden until the copy ends, so that a viewer never opens on half a curve."""
        path = self.folder / name
        if path.exists():
            _append(path, data)
        else:
            _append(_draft_of(path), data)
            self._drafts.add(name)

    def _copy_trace(self, attempt: LocatedAttempt, trace: RankTrace) -> None:
        """Raises TraceError, each time, for one that is missing or cannot be converted."""
        capture, host = trace.capture, trace.writer.host
        files = TraceFiles(
            attempt.run.source, attempt.attempt.id, capture.session, host, capture.rank, capture.profiler
        )
        target = self.folder / session_folder(attempt.alias, capture.session) / (files.stem + XPLANE)
        subject = f"The trace of profile {capture.session}, rank {capture.rank},"
        with self._lock(target), self._writing():
            if target in self._unconvertible:
                raise TraceError(self._unconvertible[target])
            if target.exists():
                return
            # Elsewhere first, or XProf would list the session while it is still empty.
            arrived = self.folder / ".arriving" / attempt.label / capture.session / target.name
            try:
                fetch_xplane(files, arrived)
            except FileNotFoundError:
                raise TraceError(f"{subject} is missing from the store {attempt.run.store}.") from None
            except TraceError as error:
                self._unconvertible[target] = f"{subject} cannot be converted for XProf: {error}."
                raise TraceError(self._unconvertible[target]) from None
            target.parent.mkdir(parents=True, exist_ok=True)
            arrived.replace(target)

    def _lock(self, subject: object) -> threading.Lock:
        return self._locks.setdefault(subject, threading.Lock())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot copy the run to {self.folder}: {error.strerror}. "
                "An administrator can make room there, or choose another disk with XDG_CACHE_HOME."
            ) from error


def _draft_of(path: Path) -> Path:
    return path.with_name(path.name.replace("tfevents", "draft"))


def _append(path: Path, data: bytes) -> None:
    """Appends all of the data or none: half a record would hide all that follows it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise
