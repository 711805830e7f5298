"""A run's local copy for the viewers, which write caches into what they read and handle buckets badly."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from mldiag.model.errors import StoreError
from mldiag.store.layout import profile_host, session_folder
from mldiag.store.records import Status
from mldiag.store.tfevents import EventFiles
from mldiag.viewers.located import LocatedAttempt, LocatedRun, Trace, polling_interval

_CHUNKS_PER_WRITE = 100


class Mirror:
    """Reads each chunk and trace once, and lists nothing else that lies in the run's folder.

    The ``copy`` methods raise StoreError, and may then be called again.
    """

    def __init__(self, folder: Path, run: LocatedRun, locate: Callable[[], LocatedRun]) -> None:
        self.folder, self.run, self._locate = folder, run, locate
        self.scalar_folders: frozenset[str] = frozenset()
        self.problem: str | None = None  # why the last refresh failed
        self._read_at = time.monotonic()
        self._next_chunk: dict[str, int] = {}
        self._locks: dict[object, threading.Lock] = {}
        self._refresher: threading.Thread | None = None
        self._behind = True

    @property
    def live(self) -> bool:
        """Whether more may arrive."""
        return self.run.running or self._behind

    def follow(self, run: LocatedRun) -> None:
        """Takes a newer reading of the run."""
        with self._lock("run"):
            self.run, self._read_at, self._behind = run, time.monotonic(), True

    def copy_scalars(self) -> None:
        # From chunks: the store's own event files lag by a minute, and a lost run never wrote its last.
        for attempt in self.run.attempts:
            for writer in attempt.writers:
                with self._lock("scalars"), self._writing():
                    self._copy_chunks(attempt, writer)

    def copy_session(self, attempt: LocatedAttempt, session: str) -> None:
        for trace in attempt.traces(session):
            try:
                self._copy_trace(attempt, trace)
            except FileNotFoundError:
                raise StoreError(
                    f"The trace of profile {session}, rank {trace.capture.rank}, is missing from the "
                    f"store {attempt.run.store}."
                ) from None

    def refresh(self, wait: float | None = 0.0) -> None:
        """Catches up in the background. Only a viewer's use calls this, so one left alone costs nothing."""
        with self._lock("run"):
            busy = self._refresher is not None and self._refresher.is_alive()
            stale = time.monotonic() - self._read_at >= polling_interval(self.run)
            if not busy and self.live and (stale or (self._behind and not self.problem)):
                self._refresher = threading.Thread(target=self._catch_up, args=(stale,), daemon=True)
                self._refresher.start()
            refresher = self._refresher
        if refresher and wait != 0:
            refresher.join(wait)

    def _catch_up(self, stale: bool) -> None:
        try:
            if stale and self.run.running:
                found = self._locate()
                if not found.attempts:
                    raise StoreError(f"Run {found.id} is no longer in the store.")
                self.follow(found)
            run = self.run
            self.copy_scalars()
            for attempt in run.attempts:
                for trace in attempt.traces():
                    with contextlib.suppress(FileNotFoundError):  # its own link says so
                        self._copy_trace(attempt, trace)
            with self._lock("run"):
                self.problem, self._behind = None, self.run is not run
        except StoreError as error:
            self.problem, self._read_at = str(error), time.monotonic()

    def _copy_chunks(self, attempt: LocatedAttempt, writer: Status) -> None:
        chunks = attempt.run.source.chunks(writer, self._next_chunk.get(writer.writer, 0))
        while batch := list(itertools.islice(chunks, _CHUNKS_PER_WRITE)):
            # Always the first chunk's file: it grows, where a file for each refresh would pile up.
            events = EventFiles(dataclasses.replace(writer, attempt=attempt.label), 0)
            for _, chunk in batch:
                events.add(chunk)
            for name, data in events.files().items():
                path = self.folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                _append(path, data)
                self.scalar_folders |= {name.rpartition("/")[0]}
            self._next_chunk[writer.writer] = batch[-1][0] + 1

    def _copy_trace(self, attempt: LocatedAttempt, trace: Trace) -> None:
        source, session = attempt.run.source, trace.capture.session
        name = f"{profile_host(trace.writer.host, trace.capture.rank)}.xplane.pb"
        target = self.folder / session_folder(attempt.label, session) / name
        with self._lock(target):
            if not target.exists():
                # Elsewhere first, or XProf would list the session while it is still empty.
                arrived = self.folder / ".arriving" / attempt.label / session / name
                source.files.download(f"{source.layout.session(attempt.attempt.id, session)}/{name}", arrived)
                with self._writing():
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


def _append(path: Path, data: bytes) -> None:
    """All or nothing: half a record would hide all that follows it."""
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(data)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise
