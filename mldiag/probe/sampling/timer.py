"""Wakes the sampling thread at moments that do not depend on what the job is doing.

A thread needs the GIL to take a sample. If the job is running Python, it gets the GIL when the job next
releases it, or after the switch interval of 5 ms. A sample of slow Python would then often show the operation
that follows it. So once samples come late, the interval is shortened just around each one.
"""

from __future__ import annotations

import resource
from time import monotonic

from mldiag.probe import switch_interval
from mldiag.probe.switch_interval import SHORT
from mldiag.probe.threads import allocate_lock

_LATE = 0.0015
_LATE_SAMPLES_TO_ACT = 2
_EXACT_SAMPLES = 300  # then it looks again whether they still come late
_GOLDEN_RATIO = 0.6180339887498949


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
            switch_interval.restore(self)

    def wait(self, mean_seconds: float) -> bool:
        """Sleeps for a varying time, so as not to keep pace with the loop. Returns False once stopped."""
        self._jitter = (self._jitter + _GOLDEN_RATIO) % 1
        due, usual = monotonic() + mean_seconds * (0.5 + self._jitter), switch_interval.of_job()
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
            switch_interval.shorten(self)
            waited = self._sleep_until(due)
            self.interrupted_python, self.followed_long_call = waited >= SHORT, waited > _LATE
            switch_interval.restore(self)
        return not self.is_stopped

    def _sleep_until(self, due: float) -> float:
        """Returns how long the thread then had to wait for the GIL."""
        if self.is_stopped:
            return 0.0
        blocked = _times_blocked()
        self._stop.acquire(timeout=max(due - monotonic(), SHORT / 2))
        return monotonic() - due if _times_blocked() > blocked + 1 else 0.0
