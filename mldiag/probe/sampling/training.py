"""Samples the training thread, and writes the samples of whole steps to the spool.

A note of the kind ``samples`` has a table of ``frames``, the stack of the ``loop`` at a step's end, and
``spans``. A span is a count of steps and the samples that were taken during them.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from time import monotonic
from typing import Any, Callable, NamedTuple

from mldiag.probe import process, threads
from mldiag.probe.devices import activity
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.context import RecordingContext
from mldiag.probe.recording.device_timing import DeviceTimer
from mldiag.probe.safety import at_exit
from mldiag.probe.sampling import thread_states
from mldiag.probe.sampling.frames import FrameTable
from mldiag.probe.sampling.timer import WAITING_FILES, SampleTimer
from mldiag.probe.stacks.thread_stacks import calls_of, current_frames

# A short job needs many samples a second, and a long one has enough anyway.
_SHORTEST_INTERVAL, _LONGEST_INTERVAL, _INTERVALS_IN_AGE = 0.005, 0.2, 100
_WINDOW_SECONDS, _WINDOW_SAMPLES = 1.0, 50
_MOST_SAMPLES_IN_A_SPAN = 1000  # then neighbours are joined
_MOST_OTHER_THREADS = 8
_MOST_THREADS_KNOWN, _STEPS_OF_A_WORKING_THREAD = 256, 2
_FIRST_INSTRUCTIONS = 2  # in bytes
_HARDLY_RUNNING = 0.3
_SECONDS_TO_STOP = 1.0
_TF_CALL, _TF_CALLBACK = "/eager/execute.py", "/ops/script_ops.py"

last_loader: tuple[int, bool, bool] | None = None  # a DataLoader's workers, persistence and iterability


class Sample(NamedTuple):
    """What the training thread was doing at one moment, which stands for ``seconds``."""

    stack: list[int]
    seconds: float
    state: str | None  # "python" if it kept the GIL, "blocked" if another thread did, "asleep" or "running"
    device: str | None  # what the device was computing, "" if nothing, or None if that is unknown
    has_queued_steps: bool  # whether the device had whole steps still to finish
    phase: str | None
    loader: tuple[int, bool, bool] | None
    others: list[list[int]]  # the stacks of the threads that it may be waiting for
    is_late: bool = False  # it shows a function that has only begun, since the one before kept the GIL


class TrainingSampler:
    """Samples from a rank's first step on. The loop only calls ``follow``, once a second."""

    def __init__(
        self, context: RecordingContext, timer: DeviceTimer, is_capturing: Callable[[], bool]
    ) -> None:
        self._context, self._clock, self._is_capturing = context, context.clock, is_capturing
        self._next_step = timer.next_unfinished_step
        self._timer: SampleTimer | None = None
        self._lock = threads.allocate_lock()  # held while a sample is taken
        self._pid, self._thread, self._native_thread = os.getpid(), 0, 0
        self._device = activity.DeviceActivity()
        self._began_at = self._sampled_at = self._written_at = 0.0
        self._graph_threads = thread_states.GraphThreads()
        self._last_runs: dict[int, tuple[float, int | None]] = {}  # CPU seconds, and the step of their change
        self._cpu_seconds: float | None = None
        self._table = FrameTable()
        self._spans: list[tuple[int, list[Sample]]] = []
        self._open: list[Sample] = []  # since the last step. If no other follows, they are not of the loop.
        self._next, self._origin, self._is_disturbed = 0, self._clock.origin, False

    def follow(self) -> None:
        """Makes the calling thread the one that is sampled, and starts the sampling if necessary."""
        self._thread, self._native_thread = threading.get_ident(), threading.get_native_id()
        self._device.look_for_streams()
        if self._timer is None:
            timer = self._timer = SampleTimer()
            self._sampled_at = self._written_at = monotonic()
            self._began_at = self._began_at or self._sampled_at
            self._next, self._origin, self._open = self._next_step(), self._clock.origin, []
            try:
                threads.start_thread(lambda: self._context.guarded(timer.run, lambda: self._run(timer)))
            except RuntimeError:  # at the limit of threads, or exiting
                return
            at_exit(self.stop)  # a thread that is inside a framework as Python exits aborts the process

    def stop(self) -> None:
        """Writes what has been sampled. The next step starts the sampling again."""
        if self._timer:
            self._clock.stack_due_at = 0.0
            self._stop_timer()

    def _stop_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer and os.getpid() == self._pid:  # a fork has neither the thread nor any use for the samples
            timer.stop()
            atexit.unregister(self.stop)
            if self._lock.acquire(timeout=_SECONDS_TO_STOP):
                try:
                    self._close_span()
                    self._write()
                finally:
                    self._lock.release()

    def _run(self, timer: SampleTimer) -> None:
        interval = _SHORTEST_INTERVAL
        while timer.wait(interval):
            with self._lock:
                if timer.is_stopped or not self._take_sample(timer):
                    break
                if self._is_window_full():
                    self._write()
            age = self._sampled_at - self._began_at
            interval = min(max(_SHORTEST_INTERVAL, age / _INTERVALS_IN_AGE), _LONGEST_INTERVAL)
        if self._timer is timer:  # the training thread has ended, and another may take over
            self._stop_timer()

    def _take_sample(self, timer: SampleTimer) -> bool:
        interrupted_python = timer.interrupted_python
        at, clock, table = monotonic(), self._clock, self._table
        seconds, self._sampled_at = at - self._sampled_at, at
        self._close_span()
        if self._is_capturing():  # a profiler slows the steps, and would record this thread too
            self._is_disturbed = True
            return True
        frames = current_frames()
        if self._thread not in frames:
            return False
        stack, file = table.positions(calls_of(frames[self._thread])), frames[self._thread].f_code.co_filename
        in_graph, is_kept_out = file.endswith(_TF_CALL), self._has_hardly_run(seconds) and interrupted_python
        is_waiting = in_graph or is_kept_out or file.endswith(WAITING_FILES)
        others = self._other_stacks(frames, in_graph) if is_waiting else []
        activity.watch_for_jitted_call(frames[self._thread])
        is_late = timer.followed_long_call and frames[self._thread].f_lasti <= _FIRST_INSTRUCTIONS
        del frames  # they keep the variables of finished calls alive
        phase, device = clock.phases[-1] if clock.phases else None, self._device.current_work()
        has_queued_steps = self._next < clock.next
        if in_graph and others and not self._graph_threads.are_asleep(self._native_thread):
            others = []  # the graph computes, while its next batch is prepared
        state: str | None = "blocked" if is_kept_out and others else "python"
        if not interrupted_python:  # this lets go of the GIL, so the job moves on meanwhile
            asleep = thread_states.is_asleep(self._native_thread)
            state = None if asleep is None else "asleep" if asleep else "running"
        self._open.append(
            Sample(stack, seconds, state, device, has_queued_steps, phase, last_loader, others, is_late)
        )
        if len(self._open) >= _MOST_SAMPLES_IN_A_SPAN:
            pairs = zip(self._open[::2], self._open[1::2])
            self._open = [one._replace(seconds=one.seconds + other.seconds) for one, other in pairs]
        return True

    def _has_hardly_run(self, seconds: float) -> bool:
        """Whether the training thread has had little of a CPU since the last sample."""
        before, used = self._cpu_seconds, thread_states.cpu_seconds(self._native_thread)
        self._cpu_seconds = used
        return before is not None and used is not None and used - before < _HARDLY_RUNNING * seconds

    def _other_stacks(self, frames: dict[int, Any], in_graph: bool) -> list[list[int]]:
        """Returns the stacks of the threads at work. For a TensorFlow graph, only those that it calls."""
        found = []
        for ident, frame in frames.items():
            is_other = ident != self._thread and ident not in threads.probe_threads
            if is_other and not frame.f_code.co_filename.endswith(WAITING_FILES) and self._has_run(ident):
                calls = calls_of(frame)
                if not in_graph or calls[0][0].co_filename.endswith(_TF_CALLBACK):
                    found.append(calls)
        return list(map(self._table.positions, found[:_MOST_OTHER_THREADS]))

    def _has_run(self, ident: int) -> bool:
        """Whether a thread has run within the last few steps, unlike one that only wakes for a heartbeat."""
        native = getattr(threading._active.get(ident), "native_id", None)  # type: ignore[attr-defined]
        used = thread_states.cpu_seconds(native) if native else None
        if used is None:
            return True
        if len(self._last_runs) > _MOST_THREADS_KNOWN:
            self._last_runs.clear()
        before, at_step = self._last_runs.setdefault(ident, (used, None))
        if used != before:
            at_step, self._last_runs[ident] = self._clock.next, (used, self._clock.next)
        return at_step is not None and self._clock.next - at_step <= _STEPS_OF_A_WORKING_THREAD

    def _close_span(self) -> None:
        reached, origin = self._next_step(), self._clock.origin
        if reached > self._next or origin != self._origin:
            if origin == self._origin and self._open and not self._is_disturbed:
                self._spans.append((reached - self._next, self._open))
            self._next, self._origin, self._open, self._is_disturbed = reached, origin, [], False

    def _is_window_full(self) -> bool:
        if self._sampled_at < self._written_at + _WINDOW_SECONDS:
            return False
        return sum(len(samples) for _, samples in self._spans) >= _WINDOW_SAMPLES

    def _write(self) -> None:
        spans, table, self._spans, self._written_at = self._spans, self._table, [], monotonic()
        if not spans:
            return
        loop, jitted = table.positions(self._clock.stack), table.positions(activity.jitted_calls.values())
        facts = {
            "framework": _framework(),
            "device": self._device.kind,
            "world": process.current_rank_info().world,
        }
        samples = {"spans": spans, "loop": loop, "jitted": jitted, "frames": table.as_json()}
        self._context.writer.note(
            {"kind": "samples", "step": self._next - 1, "time": now(), **facts, **samples}
        )
        self._table = FrameTable()
        self._open = [
            sample._replace(stack=self._table.copy(table, sample.stack), others=[]) for sample in self._open
        ]


def _framework() -> str | None:
    imported = (name for name in ("torch", "tensorflow") if name in sys.modules)
    return process.seen_training or ("jax" if process.running_jax() else next(imported, None))
