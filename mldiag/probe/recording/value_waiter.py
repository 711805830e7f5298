"""A thread that waits for device values, so that the training loop does not."""

from __future__ import annotations

import time
from queue import SimpleQueue
from typing import Callable

from mldiag.probe.devices import xla
from mldiag.probe.safety import at_exit
from mldiag.probe.threads import start_thread

MAX_WAITING = 10_000
_STALLED_SECONDS = 20.0
_SETTLE_SECONDS = 120.0


class Waiter:
    """Runs jobs in order. ``submit`` takes no lock, so a signal handler may call it."""

    def __init__(self, warn: Callable[[str, str], None]) -> None:
        self._warn = warn
        self._queue: SimpleQueue[tuple[object, Callable[[], None]]] = SimpleQueue()
        self._unfinished: set[object] = set()
        self._not_started = [True]

    @property
    def idle(self) -> bool:
        return not self._unfinished

    def submit(self, job: Callable[[], None]) -> None:
        """``job`` must not raise."""
        if len(self._unfinished) >= MAX_WAITING:
            self._warn("backlog", "device values are dropped while thousands still wait to be computed")
            return
        ticket = object()
        self._unfinished.add(ticket)
        self._queue.put((ticket, job))
        try:
            self._not_started.pop()
        except IndexError:
            return
        start_thread(self._work)
        at_exit(self.settle)

    def settle(self) -> None:
        """Waits for as long as values keep arriving, within a limit."""
        xla.stop_waiting()
        began = progressed = time.monotonic()
        left = len(self._unfinished)
        while left:
            time.sleep(0.001)
            if len(self._unfinished) != left:
                left, progressed = len(self._unfinished), time.monotonic()
            elif time.monotonic() > min(progressed + _STALLED_SECONDS, began + _SETTLE_SECONDS):
                self._warn("unsettled", f"the device values of {left} calls were not computed in time")
                self.forget()
                return

    def forget(self) -> None:
        self._unfinished.clear()

    def _work(self) -> None:
        while True:
            ticket, job = self._queue.get()
            job()
            # First: freeing a device array drops the GIL, and aborts a process that is exiting by then.
            del job
            self._unfinished.discard(ticket)
