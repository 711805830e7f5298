"""Carries capture requests between the store and the job's processes, which share a folder of the spool."""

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
from mldiag.model.requests import NEWS_FILE, REQUESTS_FOLDER, Request, is_settled_file, polling_seconds
from mldiag.model.schedule import Ranks
from mldiag.model.schedule_text import parse_ranks
from mldiag.store.backends.files import Files, write_bytes
from mldiag.store.formats.layout import RunLayout
from mldiag.store.requests import Requests

_TICK = 0.2
_GRACE = 2.0  # a process that holds a request says for itself why it expired


class RequestCarrier:
    """``report`` takes the host's own record of a request, and ``hurry`` has the status shipped now."""

    def __init__(
        self, job: Job, spool: Spool, report: Callable[[Capture, Ranks], None], hurry: Callable[[], None]
    ) -> None:
        self._spool, self._folder = spool, spool.path / REQUESTS_FOLDER
        self._report, self._hurry = report, hurry
        self._stored = Requests(Files(job.settings.store), RunLayout.of(job.run_id), job.attempt)
        self._period = polling_seconds(job.settings.store)
        self._stopped = threading.Event()
        self._bell: bytes | None = None
        self._known: set[str] = set()
        self._open: list[Request] = []

    def stop(self) -> None:
        self._stopped.set()

    def watch_store(self) -> None:
        """May hang with the store, so it has a thread to itself."""
        due = 0.0
        while not self._stopped.wait(_TICK):
            with contextlib.suppress(StoreError, OSError):  # the shipper warns of a store that fails
                if time.monotonic() >= due:
                    due = time.monotonic() + self._period * random.uniform(0.8, 1.0)
                    self._fetch()
                self._publish()

    def watch_spool(self) -> None:
        seen = None
        while not self._stopped.wait(_TICK):
            with contextlib.suppress(OSError):
                news = (self._spool.path / NEWS_FILE).read_bytes()
                if news != seen:
                    seen = news
                    self._hurry()
            for request in [request for request in self._open if time.time() > request.expires_at + _GRACE]:
                self._open.remove(request)
                self._expire(request)

    def _fetch(self) -> None:
        bell = self._stored.bell()
        if bell != self._bell:
            for name in self._stored.names(besides=self._known):
                request = self._stored.read(name)
                if request:
                    self._hand_over(request)
                self._known.add(name)
            self._bell = bell

    def _hand_over(self, request: Request) -> None:
        if time.time() > request.expires_at:
            self._answer(
                request, "expired", "the host read it too late: the store was slow, or clocks differ"
            )
            return
        # From here on by this host's clock. Hosts that are not meant hear of it too: it will slow them.
        request = dataclasses.replace(request, requested_at=time.time())
        if not self._stopped.is_set():
            write_bytes(self._folder / request.file_name, json.dumps(dataclasses.asdict(request)).encode())
            self._answer(request, "requested", None)
            self._open.append(request)

    def _publish(self) -> None:
        """What a leading rank has settled here, for the other hosts."""
        for name in os.listdir(self._folder) if self._folder.exists() else ():
            if is_settled_file(name) and name not in self._known:
                request = Request(**json.loads((self._folder / name).read_bytes()))
                self._stored.add(request)
                self._known.add(name)
                self._open.append(request)

    def _expire(self, request: Request) -> None:
        with contextlib.suppress(OSError):
            (self._folder / request.file_name).unlink()
        reason = (
            f"no Python process of the chosen ranks answered in {format_seconds(request.timeout)}: there is "
            "none, it was started without the task's environment, or native code holds its interpreter lock"
        )
        if request.steps:
            reason = (
                f"no step was seen in {format_seconds(request.timeout)}; a capture by duration needs none"
            )
        self._answer(request, "expired", reason)

    def _answer(self, request: Request, state: CaptureState, reason: str | None) -> None:
        if (
            request.trigger == ON_DEMAND
            and not request.settled
            and self._spool.writer in (request.writers or ())
        ):
            capture = Capture(request.session, NO_RANK, ON_DEMAND, state, time.time(), reason=reason)
            self._report(capture, parse_ranks(request.ranks))
