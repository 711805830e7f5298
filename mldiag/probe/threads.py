"""mldiag's own threads, which the job should not notice."""

from __future__ import annotations

import _thread
import os
import sys
import warnings
from typing import Callable

from mldiag.probe.safety import signals_deferred

own: set[int] = set()
_unfinished: set[object] = set()  # also those that have yet to run


def start_thread(work: Callable[[], object]) -> None:
    """Unknown to ``threading``, so nothing counts or joins it. ``work`` must not raise."""

    def run() -> None:
        ident = _thread.get_ident()
        own.add(ident)
        try:
            work()
        finally:
            own.discard(ident)
            _unfinished.discard(run)

    with signals_deferred():  # it keeps this mask, and so never takes a signal that the job waits for
        _unfinished.add(run)
        _start_new_thread(run, ())


def _excuse_fork() -> None:
    """Python warns of a fork beside other threads. Ours are made for it, so they are no reason to."""
    try:
        count = len(os.listdir("/proc/self/task"))
    except OSError:
        count = 1 + _thread._count()
    if _unfinished and count <= 1 + len(_unfinished):
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)


_start_new_thread = _thread.start_new_thread  # before gevent or eventlet replace it
os.register_at_fork(after_in_child=own.clear)
os.register_at_fork(after_in_child=_unfinished.clear)
if sys.version_info >= (3, 12):
    os.register_at_fork(before=_excuse_fork)
