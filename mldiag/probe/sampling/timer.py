"""Wakes the sampling thread at moments that do not depend on what the job is doing.

A thread needs the GIL to take a sample. If the job is running Python, it gets the GIL when the job next
releases it for long, or after the switch interval. A sample of slow Python would then often show the
operation that follows it. So once samples come late, the interval is shortened just around each one.

That is not enough for Python between quick system calls, as when it parses a file line by line. Then the
interval must be shorter than the time between those calls, from before they begin.
"""

from __future__ import annotations

import contextlib
import os
import resource
from time import monotonic
from typing import Callable

from mldiag.probe import switch_interval, threads
from mldiag.probe.stacks.thread_stacks import current_frames
from mldiag.probe.switch_interval import SHORT, SHORTEST

WAITING_FILES = tuple(
    f"/{name}.py" for name in ("threading", "thread", "queue", "selectors", "connection", "gen_dataset_ops")
)

_LATE = 0.0015
_LATE_SAMPLES_TO_ACT = 2
_EXACT_SAMPLES = 300  # then it looks again whether they still come late
_SAMPLES_BESIDE_THREADS = 20  # after other threads were last seen at work
# A thread that waits at the shortest interval is busy. So it may wait this many seconds, and this share more.
_FREE_WAIT, _WAIT_BUDGET = 0.2, 0.005
_GOLDEN_RATIO = 0.6180339887498949


def _times_blocked() -> int:
    """Counts how often this thread has slept, which tells a wait for the GIL from a wait for a CPU."""
    thread = getattr(resource, "RUSAGE_THREAD", None)
    return 0 if thread is None else resource.getrusage(thread).ru_nvcsw


def _make_timeouts_exact() -> None:
    """Linux lets this thread's timeouts run 50 µs over, which is several times the shortest interval."""
    with contextlib.suppress(OSError):
        thread = os.path.basename(os.readlink("/proc/thread-self"))
        with open(f"/proc/{thread}/timerslack_ns", "wb", buffering=0) as file:
            file.write(b"1000")


def _threads_at_work() -> int:
    frames = (frame for ident, frame in current_frames().items() if ident not in threads.probe_threads)
    return sum(not frame.f_code.co_filename.endswith(WAITING_FILES) for frame in frames)


class SampleTimer:
    """Sleeps until each sample is due. Only the sampling thread calls ``wait``."""

    def __init__(self) -> None:
        self.is_stopped = False
        self.interrupted_python = False  # whether the last wait ended by taking the GIL from running code
        self.followed_long_call = False  # whether that code first had to finish a call into C
        self._stop = threads.allocate_lock()
        self._stop.acquire()
        self._jitter, self._exact_left, self._beside_threads_left = 0.0, 0, 0
        self._lateness = 1.0  # at first, one late sample is enough, since a short job has few
        self._longest_wait = 0.0  # for the GIL, since samples were last found to come late
        self._is_still_late = False  # with the short interval
        self._shortest_from = monotonic() - _FREE_WAIT / _WAIT_BUDGET

    def stop(self) -> None:
        if not self.is_stopped:
            self.is_stopped = True
            self._stop.release()
            switch_interval.restore(self)

    def run(self, sample_all: Callable[[], object]) -> None:
        """Runs the sampling thread's loop, and leaves the switch interval as it was however that ends."""
        try:
            sample_all()
        finally:
            switch_interval.restore(self)

    def wait(self, mean_seconds: float) -> bool:
        """Sleeps for a varying time, so as not to keep pace with the loop. Returns False once stopped."""
        switch_interval.restore(self)  # only now, since taking the last sample made system calls too
        self._jitter = (self._jitter + _GOLDEN_RATIO) % 1
        due, usual = monotonic() + mean_seconds * (0.5 + self._jitter), switch_interval.of_job()
        if self._exact_left and usual >= _LATE:
            self._exact_left -= 1
            self._wait_exactly(due, usual)
            return not self.is_stopped
        waited = self._sleep_until(due)
        self.interrupted_python, self.followed_long_call = waited >= usual, waited > usual + _LATE
        if self._is_often_late(waited):
            self._exact_left, self._longest_wait, self._is_still_late = _EXACT_SAMPLES, waited, False
        return not self.is_stopped

    def _wait_exactly(self, due: float, usual: float) -> None:
        is_shortest = self._is_still_late and due > self._shortest_from and self._is_alone()
        early = due - max(usual, 1.5 * self._longest_wait * is_shortest) - _LATE
        waited = self._sleep_until(early) if early > monotonic() else 0.0
        if self.is_stopped:
            return
        self._longest_wait = max(self._longest_wait, waited)
        switch_interval.shorten(self, SHORTEST if is_shortest else SHORT)
        # After a long call it is due already, and another sleep would let the job move on to other lines.
        waited = monotonic() - due if waited and monotonic() >= due else self._sleep_until(due)
        self.interrupted_python, self.followed_long_call = waited >= SHORT, waited > _LATE
        if is_shortest:
            self._shortest_from += waited / _WAIT_BUDGET
        elif not self._is_still_late and self._is_often_late(waited):
            self._is_still_late = True
            _make_timeouts_exact()

    def _is_often_late(self, waited: float) -> bool:
        self._lateness = self._lateness * 0.97 + (waited > _LATE)
        is_often = self._lateness > _LATE_SAMPLES_TO_ACT - 0.5
        self._lateness *= not is_often
        return is_often

    def _is_alone(self) -> bool:
        """Threads of the job that took turns at the shortest interval would slow each other."""
        left = _SAMPLES_BESIDE_THREADS if _threads_at_work() > 1 else max(0, self._beside_threads_left - 1)
        self._beside_threads_left = left
        return not left

    def _sleep_until(self, due: float) -> float:
        """Returns how long the thread then had to wait for the GIL."""
        if self.is_stopped:
            return 0.0
        blocked = _times_blocked()
        self._stop.acquire(timeout=max(due - monotonic(), SHORT / 2))
        return monotonic() - due if _times_blocked() > blocked + 1 else 0.0
