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
from mldiag.viewers.child_writers import ChildWriters
from mldiag.viewers.located import LocatedAttempt, LocatedRun, Trace, polling_interval
from mldiag.viewers.mirrored_scalars import copy_scalars

Content = Literal["scalars", "traces"]

_TRACES_AT_ONCE = threading.Semaphore(2)  # across mirrors: converting one takes much memory


@dataclasses.dataclass
class _Part:
    """Scalars or traces. Each has its own thread, so that a large trace does not hold up the curves."""

    copy: Callable[[], None]
    thread: threading.Thread | None = None
    copied: LocatedRun | None = None  # the reading of the run that it has all of
    problem: str | None = None
    tried_at: float = -math.inf


class Mirror:
    """Reads each chunk and trace once, and lists nothing else that lies in the run's folder.

    The ``copy`` methods raise StoreError, and may then be called again.
    """

    def __init__(
        self,
        folder: Path,
        run: LocatedRun,
        locate: Callable[[], LocatedRun],
        progress: dict[str, Any] | None = None,
    ) -> None:
        """``progress`` is what ``freeze`` returned for the last mirror in this folder."""
        self.folder, self.run, self._locate = folder, run, locate
        progress = progress or {}
        self.scalar_folders: frozenset[str] = frozenset(progress.get("scalar_folders", ()))
        self._read_at = time.monotonic()
        self._scalars: dict[str, dict[str, Any]] = progress.get("scalars", {})
        self._next_piece: dict[str, int] = progress.get("next_piece", {})
        self._drafts: set[str] = set(progress.get("drafts", ()))
        self._children = ChildWriters()
        self._unconvertible: dict[Path, str] = {}  # with the reason
        self._locks: dict[object, threading.Lock] = {}
        self._parts: dict[Content, _Part] = {
            "scalars": _Part(self.copy_scalars),
            "traces": _Part(self._copy_traces),
        }

    @property
    def attempts_shown(self) -> set[str]:
        """The labels of those with scalars or summaries."""
        return {name.partition("/")[0] for name in (*self.scalar_folders, *self._next_piece.copy())}

    def freeze(self) -> dict[str, Any]:
        """Ends the copying of scalars for good. Raises TimeoutError in the middle of a copy."""
        if not self._lock("scalars").acquire(timeout=0.5):
            raise TimeoutError
        return {
            "scalar_folders": sorted(self.scalar_folders),
            "scalars": self._scalars,
            "next_piece": self._next_piece,
            "drafts": sorted(self._drafts),
        }

    def complete(self, contents: Iterable[Content]) -> bool:
        """Whether the run has ended, and these parts of it are here."""
        run = self.run
        return not run.running and all(self._parts[content].copied is run for content in contents)

    def problem(self, contents: Iterable[Content]) -> str | None:
        """Why the last refresh failed."""
        return next(filter(None, (self._parts[content].problem for content in contents)), None)

    def follow(self, run: LocatedRun) -> None:
        """Takes a newer reading of the run."""
        self.run, self._read_at = run, time.monotonic()

    def copy_scalars(self) -> None:
        # From chunks: the store's own event files lag by a minute, and a lost run never wrote its last.
        with self._lock("scalars"), self._writing():
            for attempt in self.run.attempts:
                for writer in attempt.writers:
                    self._copy_chunks(attempt, writer)
                    self._copy_summaries(attempt, writer)
                for child in self._children.of(attempt):
                    self._copy_chunks(attempt, child)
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
        """Catches up in the background. Only a viewer's use calls this, so one left alone costs nothing."""
        parts, now = [self._parts[content] for content in contents], time.monotonic()
        with self._lock("threads"):
            for part in filter(self._is_due, parts):
                part.thread = threading.Thread(target=self._catch_up, args=(part,), daemon=True)
                part.thread.start()
        for part in parts:
            if part.thread and wait:
                part.thread.join(max(0.0, now + wait - time.monotonic()))

    def _is_due(self, part: _Part) -> bool:
        if part.thread and part.thread.is_alive():
            return False
        if part.problem:
            return time.monotonic() - part.tried_at >= polling_interval(self.run)
        return part.copied is not self.run or self._is_stale()

    def _is_stale(self) -> bool:
        return self.run.running and time.monotonic() - self._read_at >= polling_interval(self.run)

    def _catch_up(self, part: _Part) -> None:
        try:
            with self._lock("statuses"):
                if self._is_stale():
                    known, found = self.run, self._locate()
                    if not found.attempts:
                        raise StoreError(f"Run {found.id} is no longer in the store.")
                    if self.run is known:  # or a click has brought a newer one meanwhile
                        self.follow(found)
            run = self.run
            part.copy()
            part.copied, part.problem = run, None
        except StoreError as error:
            part.problem = str(error)
        part.tried_at = time.monotonic()

    def _copy_traces(self) -> None:
        for attempt in self.run.attempts:
            for trace in attempt.traces():
                with _TRACES_AT_ONCE, contextlib.suppress(TraceError):  # its own link says so
                    self._copy_trace(attempt, trace)

    def _copy_chunks(self, attempt: LocatedAttempt, writer: Status) -> None:
        """``writer`` is the run's own, or that of a child run, whose curves get a folder with its name."""

        def add(name: str, data: bytes) -> None:
            self._add(name, data)
            self.scalar_folders |= {name.rpartition("/")[0]}

        copy_scalars(
            attempt,
            writer,
            self._scalars.setdefault(f"{writer.writer}/{writer.run_id}", {}),
            add,
            self._remove,
        )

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

    def _copy_trace(self, attempt: LocatedAttempt, trace: Trace) -> None:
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
                f"Cannot copy the run to {self.folder}: {error.strerror}. Make room, or set XDG_CACHE_HOME."
            ) from error


def _draft_of(path: Path) -> Path:
    return path.with_name(path.name.replace("tfevents", "draft"))


def _append(path: Path, data: bytes) -> None:
    """All or nothing: half a record would hide all that follows it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise
