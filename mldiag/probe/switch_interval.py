"""Shortens Python's switch interval for a while, so that a thread of the probe gets the GIL promptly.

A thread that waits for the GIL asks for it only after the interval of 5 ms. It starts to count again whenever
the job releases the GIL, however briefly. So a loop with a quick system call every few milliseconds keeps it
waiting for seconds, and does so again after each of the thread's own system calls.

The job still reads its own interval from ``sys.getswitchinterval``, since it may save that and set it again.
"""

from __future__ import annotations

import os
import sys

SHORT, SHORTEST = 0.000201, 0.000011  # not round, so that they are not taken for the job's own
_ROUNDING = 1e-9  # Python rounds the interval down to microseconds

_holders: dict[object, float] = {}
_of_job = 0.0  # as last seen
in_effect = sys.getswitchinterval


def of_job() -> float:
    """Returns the interval as it is while nobody shortens it."""
    interval = in_effect()
    is_shortened = min(abs(interval - SHORT), abs(interval - SHORTEST)) < _ROUNDING
    return (is_shortened and _of_job) or interval  # the job may have set another meanwhile


def shorten(holder: object, seconds: float = SHORT) -> None:
    """Keeps the interval at ``SHORT`` or ``SHORTEST`` until ``restore`` is called for this holder."""
    _holders[holder] = seconds
    _apply()


def restore(holder: object) -> None:
    if _holders.pop(holder, None):
        _apply()


def _apply() -> None:
    global _of_job
    _of_job = of_job()
    while True:  # another thread may come between, and this must not undo its change
        interval = min((_of_job, *_holders.values()))
        sys.setswitchinterval(interval + _ROUNDING)
        if interval == min((_of_job, *_holders.values())):
            return


def _restore_in_child() -> None:
    _holders.clear()
    if _of_job:
        _apply()


of_job.__module__, of_job.__qualname__ = "sys", "getswitchinterval"  # so that a pickle does not need mldiag
sys.getswitchinterval = of_job
os.register_at_fork(after_in_child=_restore_in_child)
