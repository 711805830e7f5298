"""Wakes the sampling thread at moments that do not depend on what the job is doing.

A thread needs the GIL to take a sample. If the job is running Python, it gets the GIL when the job next
releases it, or after the switch interval of 5 ms. A sample of slow Python would then often show the operation
that follows it. So once samples come late, the interval is shortened just around each one.
"""

from __future__ import annotations

import contextlib
import os
import resource
import sys
from time import monotonic

from mldiag.probe.threads import allocate_lock

_SHORT_SWITCH = 0.0002
_ROUNDING = 1e-9  # Python rounds the interval down to microseconds
_LATE = 0.0015
_LATE_SAMPLES_TO_ACT = 2
_EXACT_SAMPLES = 300  # then it looks again whether they still come late
_GOLDEN_RATIO = 0.6180339887498949

_job_intervals: list[float] = []  # the job's own switch interval, while it is shortened


def _shorten_switch_interval() -> None:
    if (usual := sys.getswitchinterval()) >= _LATE:  # or else another thread's sampler has done so
        _job_intervals.append(usual)
        sys.setswitchinterval(_SHORT_SWITCH + _ROUNDING)


def _restore_switch_interval() -> None:
    with contextlib.suppress(IndexError):
        usual = _job_intervals.pop()
        if abs(sys.getswitchinterval() - _SHORT_SWITCH) < _ROUNDING:  # the job may have set another
            sys.setswitchinterval(usual + _ROUNDING)


def _times_blocked() -> int:
    """Counts how often this thread has slept, which tells a wait for the GIL from a wait for a CPU."""
    thread = getattr(resource, "RUSAGE_THREAD", None)
    return 0 if thread is None else resource.getrusage(thread).ru_nvcsw


class SampleTimer:
    """Sleeps until each sample is due. Only the sampling thread calls ``wait``."""

    def __init__(self) -> None:
        self.is_stopped = False
        self.interrupted_python = False  # whether the last wait ended by taking the GIL from running code
        self.followed_long_call = False  # whether that code first had to finish a call into C
        self._stop = allocate_lock()
        self._stop.acquire()
        self._jitter, self._exact_left = 0.0, 0
        self._lateness = 1.0  # at first, one late sample is enough, since a short job has few

    def stop(self) -> None:
        if not self.is_stopped:
            self.is_stopped = True
            self._stop.release()
            _restore_switch_interval()

    def wait(self, mean_seconds: float) -> bool:
        """Sleeps for a varying time, so as not to keep pace with the loop. Returns False once stopped."""
        self._jitter = (self._jitter + _GOLDEN_RATIO) % 1
        due, usual = monotonic() + mean_seconds * (0.5 + self._jitter), sys.getswitchinterval()
        if not self._exact_left or usual < _LATE:
            waited = self._sleep_until(due)
            self.interrupted_python, self.followed_long_call = waited >= usual, waited > usual + _LATE
            self._lateness = self._lateness * 0.97 + (waited > _LATE)
            if self._lateness > _LATE_SAMPLES_TO_ACT - 0.5:
                self._lateness, self._exact_left = 0.0, _EXACT_SAMPLES
            return not self.is_stopped
        self._exact_left -= 1
        early = due - usual - _LATE
        if early > monotonic():
            self._sleep_until(early)
        if not self.is_stopped:
            _shorten_switch_interval()
            waited = self._sleep_until(due)
            self.interrupted_python, self.followed_long_call = waited >= _SHORT_SWITCH, waited > _LATE
            _restore_switch_interval()
        return not self.is_stopped

    def _sleep_until(self, due: float) -> float:
        """Returns how long the thread then had to wait for the GIL."""
        if self.is_stopped:
            return 0.0
        blocked = _times_blocked()
        self._stop.acquire(timeout=max(due - monotonic(), _SHORT_SWITCH / 2))
        return monotonic() - due if _times_blocked() > blocked + 1 else 0.0


os.register_at_fork(after_in_child=_restore_switch_interval)
