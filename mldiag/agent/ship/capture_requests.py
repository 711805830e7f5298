"""Passes profile capture requests between the store and the job's processes, by way of the spool."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import random
import threading
import time
from collections.abc import Callable

from mldiag.agent.spool import Spool
from mldiag.job import Job
from mldiag.model.captures import NO_RANK, ON_DEMAND, Capture, CaptureState
from mldiag.model.errors import StoreError
from mldiag.model.quantities import format_seconds
from mldiag.model.requests import NEWS_FILE, Request, is_settled_file, polling_seconds
from mldiag.model.schedule import Ranks
from mldiag.model.schedule_text import parse_ranks
from mldiag.model.spool_files import REQUESTS_FOLDER
from mldiag.store.backends.files import Files, write_bytes
from mldiag.store.formats.layout import RunLayout
from mldiag.store.requests import Requests

_TICK = 0.2
_GRACE = 2.0  # time for a process that holds the request to give its own reason for the expiry


class RequestForwarder:
    """Polls the store for requests. ``report`` gets the host's own answer to one, such as expiry."""

    def __init__(
        self, job: Job, spool: Spool, report: Callable[[Capture, Ranks], None], seal_soon: Callable[[], None]
    ) -> None:
        self._spool, self._folder = spool, spool.path / REQUESTS_FOLDER
        self._report, self._seal_soon = report, seal_soon
        self._stored = Requests(Files(job.settings.store), RunLayout.of(job.run_id), job.attempt)
        self._period = polling_seconds(job.settings.store)
        self._stopped = threading.Event()
        self._marker: bytes | None = None  # changes with each new request
        self._known: set[str] = set()
        self._open: list[Request] = []

    def stop(self) -> None:
        self._stopped.set()

    def watch_store(self) -> None:
        """Fetches new requests and publishes this host's. It may hang, so it needs its own thread."""
        due = 0.0
        while not self._stopped.wait(_TICK):
            with contextlib.suppress(StoreError, OSError):  # the shipper warns of a store that fails
                if time.monotonic() >= due:
                    due = time.monotonic() + self._period * random.uniform(0.8, 1.0)
                    self._fetch()
                self._publish()

    def watch_spool(self) -> None:
        """Asks for a seal when a capture changes state, and expires unanswered requests."""
        seen = None
        while not self._stopped.wait(_TICK):
            with contextlib.suppress(OSError):
                news = (self._spool.path / NEWS_FILE).read_bytes()
                if news != seen:
                    seen = news
                    self._seal_soon()
            for request in [request for request in self._open if time.time() > request.expires_at + _GRACE]:
                self._open.remove(request)
                self._expire(request)

    def _fetch(self) -> None:
        marker = self._stored.change_marker()
        if marker != self._marker:
            for name in self._stored.names(besides=self._known):
                request = self._stored.read(name)
                if request:
                    self._hand_over(request)
                self._known.add(name)
            self._marker = marker

    def _hand_over(self, request: Request) -> None:
        if time.time() > request.expires_at:
            reason = "the host read it too late: the store was slow, or clocks differ"
            self._answer(request, "expired", reason)
            return
        # Switch to this host's clock. Hosts that are not chosen get it too, since it slows them down.
        request = dataclasses.replace(request, requested_at=time.time())
        if not self._stopped.is_set():
            write_bytes(self._folder / request.file_name, json.dumps(dataclasses.asdict(request)).encode())
            self._answer(request, "requested", None)
            self._open.append(request)

    def _publish(self) -> None:
        """Stores the requests whose steps a leading rank on this host has fixed, for the other hosts."""
        for name in os.listdir(self._folder) if self._folder.exists() else ():
            if is_settled_file(name) and name not in self._known:
                request = Request(**json.loads((self._folder / name).read_bytes()))
                self._stored.add(request)
                self._known.add(name)
                self._open.append(request)

    def _expire(self, request: Request) -> None:
        with contextlib.suppress(OSError):
            (self._folder / request.file_name).unlink()
        waited = format_seconds(request.timeout)
        reason = (
            f"no Python process of the chosen ranks answered in {waited}: there is none, it was started "
            "without the task's environment, or native code holds its interpreter lock"
        )
        if request.steps:
            reason = f"no step was seen in {waited}; a capture by duration needs none"
        self._answer(request, "expired", reason)

    def _answer(self, request: Request, state: CaptureState, reason: str | None) -> None:
        is_for_this_host = self._spool.writer in (request.writers or ())
        if request.trigger == ON_DEMAND and not request.settled and is_for_this_host:
            capture = Capture(request.session, NO_RANK, ON_DEMAND, state, time.time(), reason=reason)
            self._report(capture, parse_ranks(request.ranks))
