"""Loads the probe when a process that has not needed it is asked for its stacks or for a capture."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from time import monotonic, sleep, time

from mldiag.model.spool_files import QUESTION_FILE, REQUESTS_FOLDER, STACKS_FOLDER
from mldiag.probe import switch_interval
from mldiag.probe.imports import when_imported
from mldiag.probe.safety import suppress
from mldiag.probe.startup.listeners import Listeners
from mldiag.probe.threads import allocate_lock, start_thread

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from typing import Any, Callable

_TICK = 0.2
_AHEAD_OF_CLOCK = 5.0  # seconds, so that a capture by the clock begins on time
_WAIT_SECONDS = 5.0  # of a fork or the exit, for a load that is under way


class RequestWatch:
    """Looks at the spool on a thread of its own, until it is closed or has called ``load``.

    ``question`` is the request for stacks that was there before this process, which it does not answer.
    """

    def __init__(self, spool: str, clock_capture_at: float, load: Callable[[], object]) -> None:
        self._spool, self._clock_capture_at, self._load = spool, clock_capture_at, load
        self._closed = False
        self._open()
        os.register_at_fork(
            before=self._before_fork, after_in_parent=self._after_fork, after_in_child=self._open
        )

    def _open(self) -> None:
        self._is_loading = False
        self._forking: set[int] = set()
        self.question: str | None = None
        if not self._closed:
            self.started_at, self.question = time(), self._read_question()
            self._main_thread = get_ident(), getattr(sys.modules["_thread"], "get_native_id", os.getpid)()
            self._read: set[str] = set()
            self._wakeup = allocate_lock()
            self._wakeup.acquire()
            with suppress(RuntimeError):  # at the limit of threads
                start_thread(self._run)
                Listeners.of(self._spool).join(self)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with suppress(RuntimeError):
                self._wakeup.release()

    def close_at_exit(self) -> None:
        self._closed = True  # waking the thread would only delay the exit
        self._wait_for_load()

    def leave(self) -> None:
        """Says that only the loaded probe, if any, answers from now on."""
        Listeners.of(self._spool).leave(self)

    def _run(self) -> None:
        try:
            while self._sleep() and os.path.isdir(self._spool):
                if self._is_asked():
                    self._is_loading = True
                    try:
                        if not (self._forking or self._closed):
                            self._load_beside_job()
                            return
                    finally:
                        self._is_loading = False
        finally:
            switch_interval.restore(self)

    def _sleep(self) -> bool:
        """Returns False once the watch is closed."""
        switch_interval.restore(self)
        if self._wakeup.acquire(timeout=_TICK) or self._closed:
            return False
        switch_interval.shorten(self)
        return True

    def _is_asked(self) -> bool:
        if self._read_question() != self.question or time() > self._clock_capture_at - _AHEAD_OF_CLOCK:
            return True
        folder = os.path.join(self._spool, REQUESTS_FOLDER)
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith(".json") and name not in self._read:
                    with open(os.path.join(folder, name), "rb") as file:
                        if b'"seconds": null' not in file.read():  # this process has no steps to capture
                            return True
                    self._read.add(name)
        return False

    def _read_question(self) -> str:
        try:
            return os.readlink(os.path.join(self._spool, STACKS_FOLDER, QUESTION_FILE))
        except OSError:
            return ""

    def _load_beside_job(self) -> None:
        if sys.version_info < (3, 13) and "threading" not in sys.modules:
            when_imported("threading", self._correct_main_thread)
        with suppress(Exception):
            self._load()

    def _correct_main_thread(self, threading: Any) -> None:
        """Before Python 3.13, ``threading`` takes whichever thread imports it first for the main one."""
        with suppress(AttributeError, KeyError):
            main = threading._main_thread
            if self._is_loading and main.ident == get_ident() != self._main_thread[0]:
                del threading._active[main.ident]
                main._ident, main._native_id = self._main_thread
                threading._active[main.ident] = main
                threading._shutdown_locks.discard(main._tstate_lock)
                main._tstate_lock = allocate_lock()  # the old one is released when this thread ends
                main._tstate_lock.acquire()

    def _before_fork(self) -> None:
        """Waits for a load, since the child would inherit half-run modules whose locks nobody releases."""
        self._forking.add(get_ident())
        self._wait_for_load()

    def _after_fork(self) -> None:
        self._forking.discard(get_ident())

    def _wait_for_load(self) -> None:
        deadline = monotonic() + _WAIT_SECONDS
        while self._is_loading and monotonic() < deadline:
            sleep(0.005)
