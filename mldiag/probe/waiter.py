"""A thread that waits for device values, so that the training loop does not."""

from __future__ import annotations

import _thread
import atexit
import time
from queue import SimpleQueue
from typing import Callable

MAX_WAITING = 10_000
_SETTLE_SECONDS = 8.0


class Waiter:
    """Runs jobs in order. ``submit`` takes no lock, so a signal handler may call it."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._unfinished: set[Callable[[], None]] = set()
        self._not_started = [True]

    @property
    def idle(self) -> bool:
        return not self._unfinished

    def submit(self, job: Callable[[], None]) -> bool:
        """False when too many are waiting. ``job`` must not raise."""
        if len(self._unfinished) >= MAX_WAITING:
            return False
        self._unfinished.add(job)
        self._queue.put(job)
        try:
            self._not_started.pop()
        except IndexError:
            return True
        _thread.start_new_thread(self._work, ())
        atexit.register(self.settle)  # after the framework's own hook, so that it runs before it
        return True

    def settle(self) -> None:
        deadline = time.monotonic() + _SETTLE_SECONDS
        while self._unfinished and time.monotonic() < deadline:
            time.sleep(0.001)
        self.forget()

    def forget(self) -> None:
        self._unfinished.clear()

    def _work(self) -> None:
        while True:
            job = self._queue.get()
            job()
            self._unfinished.discard(job)
            del job  # it holds device memory
