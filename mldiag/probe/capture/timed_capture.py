"""A capture by duration. It has a thread of its own, so it works on a job that makes no steps or hangs.

Python's stacks are sampled beside the framework's profiler. They are the trace if that one cannot be started
or stopped, as when the training thread is stuck in native code.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import threading
from time import monotonic
from typing import Callable

from mldiag.model.captures import STACKS_FILE, Capture
from mldiag.model.options import ProfileOptions
from mldiag.model.states import describe_error
from mldiag.probe import pending_calls
from mldiag.probe.capture.capture_context import CaptureContext, joined
from mldiag.probe.capture.running_capture import STOP_SECONDS
from mldiag.probe.capture.tracing import Tracing
from mldiag.probe.profilers.base import Profiler
from mldiag.probe.profilers.python import PythonProfiler
from mldiag.probe.recording.clock import now
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.stacks.thread_stacks import describe_stacks
from mldiag.probe.threads import start_thread

_STEP_PATIENCE = 0.5  # for the end of a step, before the training thread is interrupted
_THREAD_SECONDS = 5.0  # for the training thread to come by
_START_SECONDS = 30.0
_EXPORT_SECONDS = 120.0


class TimedCapture:
    def __init__(
        self,
        desk: CaptureContext,
        record: Capture,
        seconds: float,
        profiler: Profiler | None,
        options: ProfileOptions,
    ) -> None:
        self.finished, self.is_requested = threading.Event(), True
        self._desk, self._record, self._seconds, self._options = desk, record, seconds, options
        self._sampling = Tracing(PythonProfiler(), self.give_way, self._interrupt)
        self._tracing = Tracing(profiler, self._interrupt, self._interrupt) if profiler else None
        self._scratch = desk.path(f"{record.folder}/unfinished")
        self._started, self._interrupted = threading.Event(), threading.Event()
        self._early_because: str | None = None
        self._abandoned = False
        self._first_step: int | None = None
        self._last_step: int | None = None

    def start(self, other_stacks: Callable[[], str]) -> None:
        """Call with the desk's turn, which this gives back."""
        try:
            start_thread(lambda: self._run(other_stacks))
        except RuntimeError:
            self.end_turn()
            raise

    def end_turn(self) -> None:
        self._desk.end_turn(self)
        self.finished.set()

    def step_began(self, step: int) -> None:
        if self._is_recording():
            self._first_step = step if self._first_step is None else self._first_step
            (self._tracing or self._sampling).step_began()
            if not self._desk.clock.annotated:
                (self._tracing or self._sampling).begin_step(step)

    def step_ended(self, step: int) -> None:
        (self._tracing or self._sampling).end_step()
        if self._first_step is not None and self._is_recording():
            self._last_step = step
            if self._tracing and (full := self._tracing.is_full()):
                self._interrupt(full)
                self._tracing.stop()

    def give_way(self, reason: str) -> None:
        began_at = now()
        self._interrupt(reason)
        while not self.finished.wait(0.005) and now() < began_at + STOP_SECONDS:
            pending_calls.run_here()
        self._desk.held_up_training(began_at)

    def _interrupt(self, reason: str) -> None:
        if not self._interrupted.is_set():
            self._early_because = reason
            self._interrupted.set()

    def _is_recording(self) -> bool:
        return self._started.is_set() and not (self._tracing or self._sampling).halted.is_set()

    def _run(self, other_stacks: Callable[[], str]) -> None:
        desk = self._desk
        try:
            self._capture(other_stacks)
        except Exception as error:
            self._abandon()
            self._sampling.stop()
            with contextlib.suppress(Exception):
                failed = dataclasses.replace(self._record, state="failed", reason=describe_error(error))
                desk.report(dataclasses.replace(failed, slowed_to=self._step_under_way()))
        finally:
            self.end_turn()

    def _capture(self, other_stacks: Callable[[], str]) -> None:
        desk, clock = self._desk, self._desk.clock
        stacks = describe_stacks("as the capture began")
        self._sampling.start(f"{self._scratch}-python", self._options)
        self._record = dataclasses.replace(self._record, started_at=now(), slowed_from=self._step_under_way())
        desk.report(self._record)
        began = monotonic()
        trouble = self._start_tracing()
        self._interrupted.wait(self._seconds - (monotonic() - began if trouble else 0))
        self._interrupted.set()  # from here on, nothing cuts it short
        early_because = self._early_because
        stacks += describe_stacks("as it ended")
        self._sampling.stop()
        trouble = trouble or self._stop_tracing()
        source = self._sampling if trouble or not self._tracing else self._tracing
        self._sampling.finished.wait()
        if source.error:
            raise OSError(source.error)
        traces = desk.path(self._record.traces)
        os.rename(f"{self._scratch}{'-python' * (source is self._sampling)}/plugins", traces)
        shutil.rmtree(f"{self._scratch}-python", ignore_errors=True)
        with open(
            os.path.join(traces, STACKS_FILE), "w", encoding="utf-8", errors="backslashreplace"
        ) as file:
            file.write(stacks + other_stacks())
        held = self._last_step is not None
        slowed_from = self._record.slowed_from
        record = dataclasses.replace(
            self._record,
            state="done",
            profiler=source.profiler.name,
            first_step=self._first_step if held else None,
            last_step=self._last_step,
            slowed_from=(0 if clock.next else None) if slowed_from is None else slowed_from,
            slowed_to=self._step_under_way(),
            reason=joined(
                self._record.reason, early_because, trouble and f"only Python is traced: {trouble}"
            ),
            cut_off=early_because is not None,
            has_stacks=True,
        )
        desk.report_done(record)

    def _step_under_way(self) -> int | None:
        clock = self._desk.clock
        return (clock.step if clock.open else clock.next) if clock.next else None

    def _start_tracing(self) -> str | None:
        """Returns what kept the framework's profiler from starting."""
        tracing = self._tracing
        if tracing is None:
            self._started.set()
            return None
        if tracing.profiler.bound_to_thread:
            thread = self._desk.training_thread or threading.main_thread().ident or 0
            patience = _STEP_PATIENCE if self._desk.clock.next else 0.0
            errand = pending_calls.PendingCall(
                thread, self._start_here, tracing.profiler.is_safe_point, patience, True
            )
            deadline = monotonic() + max(_THREAD_SECONDS, self._seconds)
            while not self._started.wait(0.005) and not self._interrupted.is_set() and monotonic() < deadline:
                pending_calls.knock()
            if errand.take():
                return "PyTorch's profiler has to be started by the training thread, which never came by"
        else:
            start_thread(self._start_here)
        if not self._started.wait(_START_SECONDS):
            self._abandon()
            return f"the profiler did not start in {_START_SECONDS:g} s"
        return tracing.error

    def _start_here(self) -> bool:
        assert self._tracing is not None
        try:
            self._tracing.start(self._scratch, self._options)
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
        finally:
            self._started.set()
            if self._abandoned:
                self._tracing.stop()
        return True

    def _stop_tracing(self) -> str | None:
        tracing = self._tracing
        if tracing is None:
            return None
        tracing.stop(_STEP_PATIENCE if self._desk.clock.next else 0.0)
        if not tracing.wait(tracing.halted, _THREAD_SECONDS):
            return "PyTorch's profiler has to be stopped by the training thread, which never came by"
        if not tracing.finished.wait(_EXPORT_SECONDS):
            return f"the profiler did not stop in {_EXPORT_SECONDS:g} s"
        return tracing.error

    def _abandon(self) -> None:
        self._abandoned = True
        if self._tracing and self._started.is_set():
            self._tracing.stop()
