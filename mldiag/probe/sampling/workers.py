"""Samples a worker process of a data loader, so that a wait for input can name the function at fault."""

from __future__ import annotations

import os
import threading
from time import monotonic
from typing import Any

from mldiag.probe.recording.context import RecordingContext
from mldiag.probe.safety import at_exit
from mldiag.probe.sampling.frames import FrameTable
from mldiag.probe.sampling.thread_states import is_asleep
from mldiag.probe.sampling.timer import SampleTimer
from mldiag.probe.stacks.thread_stacks import calls_of, current_frames
from mldiag.probe.threads import start_thread

_SHORTEST_INTERVAL, _LONGEST_INTERVAL, _INTERVALS_IN_AGE = 0.02, 0.25, 25
_LONGEST_WINDOW = 10.0
_FETCHER = "/_utils/fetch.py"

_sampled_pid = 0


def sample_this_worker(context: RecordingContext) -> None:
    """Starts the sampling, unless this is a persistent worker that begins another epoch."""
    global _sampled_pid
    if _sampled_pid != os.getpid():
        _sampled_pid = os.getpid()
        _WorkerSampler(context)


class _WorkerSampler:
    """Samples the thread that creates it, while that thread prepares a batch."""

    def __init__(self, context: RecordingContext) -> None:
        self._context, self._thread, self._timer = context, threading.get_ident(), SampleTimer()
        self._native_thread = threading.get_native_id()
        self._window: tuple[FrameTable, list[Any]] = (FrameTable(), [])
        start_thread(lambda: context.guarded(self._timer.run, self._run))
        at_exit(self._finish)

    def _run(self) -> None:
        began_at = sampled_at = written_at = monotonic()
        interval = _SHORTEST_INTERVAL
        while self._timer.wait(interval):
            at, (table, samples) = monotonic(), self._window
            if (frame := current_frames().get(self._thread)) is None:
                return
            calls = calls_of(frame)
            del frame  # it keeps the variables of a finished call alive
            if any(code.co_filename.endswith(_FETCHER) for code, _ in calls):
                sleeps = not self._timer.interrupted_python and is_asleep(self._native_thread)
                samples.append((table.positions(calls), at - sampled_at, sleeps))
            sampled_at, age = at, at - began_at
            interval = min(max(_SHORTEST_INTERVAL, age / _INTERVALS_IN_AGE), _LONGEST_INTERVAL)
            # Often at first, since a worker that the loader terminates runs no exit hooks.
            if at - written_at > min(_LONGEST_WINDOW, 0.2 + age / 3):
                written_at = at
                self._write()

    def _finish(self) -> None:
        self._timer.stop()
        self._context.guarded(self._write)

    def _write(self) -> None:
        (table, samples), self._window = self._window, (FrameTable(), [])
        if samples:
            note = {"kind": "worker_samples", "samples": list(samples), "frames": table.as_json()}
            self._context.writer.note(note)
