"""Publishes this host's part of the run while it goes on. Each console has a thread of its own."""

from __future__ import annotations

import contextlib
import random
import threading
import time
from collections.abc import Callable

from mldiag.job import Job
from mldiag.model.errors import MLDiagError
from mldiag.publish.destination import Destination
from mldiag.publish.publisher import Publisher
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Status, decode
from mldiag.store.run_files import RunFiles

_INTERVALS = 3  # as often as a status is written to an object store
_SECONDS_AT_THE_END = 15.0
_FAILURES_BEFORE_WARNING = 2


class LivePublisher:
    def __init__(
        self, job: Job, writer: str, warn: Callable[[str, str], None], link: Callable[[str, str], None]
    ) -> None:
        self._job, self._writer, self._warn, self._link = job, writer, warn, link
        self._source = RunFiles(Files(job.settings.store), RunLayout.of(job.run_id))
        self._ended, self._threads = threading.Event(), dict[str, threading.Thread]()
        for to in Publisher(job.settings).destinations:
            self._threads[to.title] = threading.Thread(target=self._follow, args=(to,), daemon=True)
            self._threads[to.title].start()

    def finish(self, seconds: float, hurried: Callable[[], bool]) -> None:
        """Once the store has the end."""
        deadline = time.monotonic() + min(seconds, _SECONDS_AT_THE_END)
        self._ended.set()
        for title, thread in self._threads.items():
            while thread.is_alive() and time.monotonic() < deadline:
                deadline = 0 if hurried() else deadline
                thread.join(0.05)
            if thread.is_alive():
                self._complain(title, f"{title} did not take the run in time")

    def _follow(self, to: Destination) -> None:
        publisher, failures, last = Publisher(self._job.settings), 0, False
        pause = min(1.0, self._job.settings.shipping_interval)
        while not last:
            last = self._ended.wait(pause)
            pause = _INTERVALS * self._job.settings.shipping_interval * random.uniform(0.8, 1.0)
            with contextlib.suppress(MLDiagError, FileNotFoundError):  # the shipper warns of the store
                status = decode(Status, self._source.files.read(self._source.layout.status(self._writer)))
                problem = publisher.publish(to, self._source, status)
                if not problem:
                    self._link(to.title, to.url(status))
                failures = failures + 1 if problem else 0
                if problem and (last or failures >= _FAILURES_BEFORE_WARNING or "refused" in problem):
                    self._complain(to.title, problem)

    def _complain(self, title: str, problem: str) -> None:
        self._warn(
            title, f"{problem.rstrip('.')}. `mldiag publish {self._job.run_id}` sends what is missing."
        )
