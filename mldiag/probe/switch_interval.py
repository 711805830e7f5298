"""Shortens Python's switch interval for a while, so that a thread of the probe gets the GIL promptly.

A thread that waits for the GIL asks for it only after the interval of 5 ms. It starts to count again whenever
the job releases the GIL, however briefly. So a loop with a quick system call every few milliseconds keeps it
waiting for seconds, and does so again after each of the thread's own system calls.
"""

from __future__ import annotations

import os
import sys

SHORT = 0.0002
_ROUNDING = 1e-9  # Python rounds the interval down to microseconds

_holders: set[object] = set()
_of_job = 0.0


def of_job() -> float:
    """Returns the interval as it is while nobody shortens it."""
    return _of_job or sys.getswitchinterval()


def shorten(holder: object) -> None:
    """Keeps the interval short until ``restore`` has been called for each holder."""
    global _of_job
    _holders.add(holder)
    if (interval := sys.getswitchinterval()) > SHORT + _ROUNDING:
        _of_job = interval
        sys.setswitchinterval(SHORT + _ROUNDING)


def restore(holder: object) -> None:
    global _of_job
    _holders.discard(holder)
    if _of_job and not _holders:
        interval, _of_job = _of_job, 0.0
        if abs(sys.getswitchinterval() - SHORT) < _ROUNDING:  # the job may have set another
            sys.setswitchinterval(interval + _ROUNDING)


def _restore_in_child() -> None:
    _holders.clear()
    restore(None)


os.register_at_fork(after_in_child=_restore_in_child)
