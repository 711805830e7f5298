"""Starts the probe's background threads in such a way that the job does not notice them."""

from __future__ import annotations

import _thread
import os
import sys

from mldiag.probe.safety import signals_deferred
from mldiag.probe.standard_imports import standard_imports

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from typing import Callable

probe_threads: set[int] = set()
_unfinished: set[object] = set()  # also those that have not started yet


def start_thread(work: Callable[[], object]) -> None:
    """Runs ``work``, which must not raise, on a thread that ``threading`` neither counts nor joins."""

    def run() -> None:
        ident = _thread.get_ident()
        probe_threads.add(ident)
        try:
            work()
        finally:
            probe_threads.discard(ident)
            _unfinished.discard(run)

    with signals_deferred():  # it keeps this mask, and so never takes a signal that the job waits for
        _unfinished.add(run)
        _start_new_thread(run, ())


def _silence_fork_warning() -> None:
    """Hides Python's warning about a fork beside other threads, if all of them are the probe's."""
    try:
        count = len(os.listdir("/proc/self/task"))
    except OSError:
        count = 1 + _thread._count()
    if _unfinished and count <= 1 + len(_unfinished):
        message = r"This process \(pid=\d+\) is multi-threaded"
        if "re" not in sys.modules or "warnings" not in sys.modules:
            with standard_imports():
                __import__("warnings").filterwarnings("ignore", message, DeprecationWarning)
        else:
            sys.modules["warnings"].filterwarnings("ignore", message, DeprecationWarning)


# Saved before gevent or eventlet replace them.
_start_new_thread, allocate_lock = _thread.start_new_thread, _thread.allocate_lock
os.register_at_fork(after_in_child=probe_threads.clear)
os.register_at_fork(after_in_child=_unfinished.clear)
if sys.version_info >= (3, 12):
    os.register_at_fork(before=_silence_fork_warning)
