"""Writes captures to the store: first what the profiler wrote, and then what is derived from it.

The originals must arrive. A conversion or a summary may be left out, since a reader can make it again.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import io
import queue
import shutil
import threading
import time
from pathlib import Path
from typing import IO

from mldiag.agent.ship.trace_masking import mask_traces
from mldiag.agent.ship.trace_worker import TraceWorker
from mldiag.model.captures import STACKS_FILE, Capture
from mldiag.model.errors import StoreError
from mldiag.model.secrets import Masker
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout, profile_host
from mldiag.store.formats.records import Status
from mldiag.store.formats.trace_summaries import CHROME_TRACE, STACKS, SUMMARY, XPLANE

_UNCOMPRESSED_TRACE = ".pt.trace.json"
_SECONDS_FOR_DERIVED = 10.0  # how long a capture shows as uploading while its summary is made
_IDLE_SECONDS = 120.0
_TRIES_FOR_DERIVED = 3


def spooled_summary(spool: Path, capture: Capture) -> Path:
    """Returns the path of a capture's summary, which is kept for the exit report."""
    return spool / capture.folder / "summary.json"


class TraceShipper:
    """Uploads and converts traces. That can take minutes, so it uses threads of its own."""

    def __init__(self, spool: Path, files: Files, layout: RunLayout, masker: Masker | None = None) -> None:
        self._masker = masker or Masker()
        self._spool, self._files, self._layout = spool, files, layout
        self._stored_at: dict[str, float] = {}  # of the originals, by capture folder
        self._uploader: threading.Thread | None = None
        self._upload_error: Exception | None = None
        self._worker = TraceWorker()
        self._backlog: queue.SimpleQueue[tuple[Status, Capture] | None] = queue.SimpleQueue()
        self._deriver: threading.Thread | None = None
        self._underived: set[str] = set()
        self._progress = threading.Condition()
        self._closed = False

    def mark_uploading(self, status: Status) -> Status:
        """Returns the status with the captures that are not in the store yet marked as "uploading"."""
        final, now = status.outcome is not None, time.monotonic()

        def is_pending(capture: Capture) -> bool:
            if capture.folder in self._underived:
                return not final and now - self._stored_at[capture.folder] < _SECONDS_FOR_DERIVED
            return self._awaits_upload(capture)

        with self._progress:
            captures = [
                dataclasses.replace(c, state="uploading") if is_pending(c) else c for c in status.captures
            ]
        return dataclasses.replace(status, captures=captures)

    def ship_soon(self, status: Status) -> None:
        """Starts uploading in the background, and waits only long enough for small traces."""
        deadline = time.monotonic() + 0.5
        is_uploading = self._uploader and self._uploader.is_alive()
        if not is_uploading and any(map(self._awaits_upload, status.captures)):
            self._uploader = threading.Thread(target=self._upload, args=(status,), daemon=True)
            self._uploader.start()
            self._uploader.join(0.5)
            self.wait_for_derived(deadline)

    def ship_originals(self, status: Status) -> None:
        """Uploads all finished captures before it returns. Raises StoreError."""
        self._worker.yields_to_the_job = status.outcome is None
        if self._uploader:
            self._uploader.join()
        self._upload(status)
        if self._upload_error:
            raise self._upload_error

    def mask_waiting(self, status: Status) -> None:
        for capture in filter(self._awaits_upload, status.captures):
            mask_traces(self._spool / capture.traces, self._masker)

    def wait_for_derived(self, deadline: float) -> None:
        with self._progress:
            seconds = max(0.0, deadline - time.monotonic())
            self._progress.wait_for(lambda: self._closed or not self._underived, seconds)

    def close(self) -> None:
        """Abandons the conversions and summaries that are not done."""
        self._worker.close()
        with self._progress:
            self._closed = True
            self._progress.notify_all()
        self._backlog.put(None)

    def _awaits_upload(self, capture: Capture) -> bool:
        waiting = capture.state == "done" and capture.folder not in self._stored_at
        return waiting and (self._spool / capture.traces).exists()

    def _find(self, capture: Capture, suffix: str) -> Path | None:
        return max((self._spool / capture.traces).rglob(f"*{suffix}"), default=None)

    def _stored(self, status: Status, capture: Capture, suffix: str) -> str:
        folder = self._layout.session(status.attempt, capture.session)
        return f"{folder}/{profile_host(status.host, capture.rank)}{suffix}"

    def _upload(self, status: Status) -> None:
        self._upload_error = None
        try:
            for capture in filter(self._awaits_upload, status.captures):
                mask_traces(self._spool / capture.traces, self._masker)
                for found, suffix in ((STACKS_FILE, STACKS), (XPLANE, XPLANE), (CHROME_TRACE, CHROME_TRACE)):
                    if path := self._find(capture, found):
                        self._files.upload(path, self._stored(status, capture, suffix))
                if path := self._find(capture, _UNCOMPRESSED_TRACE):
                    self._upload_gzipped(path, self._stored(status, capture, CHROME_TRACE))
                self._derive_later(status, capture)
        except Exception as error:
            self._upload_error = error

    def _upload_gzipped(self, source: Path, path: str) -> None:
        packed = source.with_name("packed")
        try:
            with packed.open("wb") as file:
                _compress(source, file)
        except OSError:  # the disk is full, which must not cost the trace
            in_memory = io.BytesIO()
            _compress(source, in_memory)
            self._files.write(path, in_memory.getvalue())
        else:
            self._files.upload(packed, path)
        finally:
            with contextlib.suppress(OSError):
                packed.unlink()

    def _derive_later(self, status: Status, capture: Capture) -> None:
        with self._progress:
            self._stored_at[capture.folder] = time.monotonic()
            self._underived.add(capture.folder)
        self._backlog.put((status, capture))
        if self._deriver is None:
            self._deriver = threading.Thread(target=self._derive_backlog, daemon=True)
            self._deriver.start()

    def _derive_backlog(self) -> None:
        for status, capture in iter(self._next_in_backlog, None):
            with contextlib.suppress(OSError, StoreError):
                self._derive(status, capture)
            shutil.rmtree(self._spool / capture.traces, ignore_errors=True)
            with self._progress:
                self._underived.discard(capture.folder)
                self._progress.notify_all()

    def _next_in_backlog(self) -> tuple[Status, Capture] | None:
        try:
            return self._backlog.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            self._worker.stop_process()  # frees its memory for the job
            return self._backlog.get()

    def _derive(self, status: Status, capture: Capture) -> None:
        xplane, summary = self._find(capture, XPLANE), spooled_summary(self._spool, capture)
        chrome_trace = None if xplane else self._find(capture, _UNCOMPRESSED_TRACE)
        derived = {}
        if chrome_trace:
            xplane = derived[XPLANE] = chrome_trace.with_name("converted")
        if xplane is None:
            return
        self._worker.work(
            chrome_trace=chrome_trace and str(chrome_trace),
            xplane=str(xplane),
            summary=str(summary),
            host=status.host,
            rank=capture.rank,
            stem=profile_host(status.host, capture.rank),
        )
        for suffix, path in {**derived, SUMMARY: summary}.items():
            if path.exists():
                self._upload_derived(path, self._stored(status, capture, suffix))

    def _upload_derived(self, source: Path, path: str) -> None:
        for pause in range(1, _TRIES_FOR_DERIVED):
            try:
                return self._files.upload(source, path)
            except StoreError:
                time.sleep(pause)
        return self._files.upload(source, path)


def _compress(source: Path, target: IO[bytes]) -> None:
    # The quickest level, because the job's exit may be waiting for it.
    with source.open("rb") as file, gzip.GzipFile("", "wb", 1, target) as packed:
        shutil.copyfileobj(file, packed, 1 << 20)
