"""A capture by duration. It has its own thread, so it works on a job that makes no steps or hangs.

Python's stacks are sampled alongside the framework's profiler. They become the trace if that profiler cannot
be started or stopped, as when the training thread is stuck in native code.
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
from mldiag.model.profile_options import ProfileOptions
from mldiag.model.states import describe_error
from mldiag.probe import pending_calls
from mldiag.probe.capture.capture_context import CaptureContext, join_reasons
from mldiag.probe.capture.profiler_session import ProfilerSession
from mldiag.probe.capture.step_capture import STOP_SECONDS
from mldiag.probe.profilers.base import Profiler
from mldiag.probe.profilers.python import PythonProfiler
from mldiag.probe.recording.clock import now
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.stacks.thread_stacks import describe_stacks
from mldiag.probe.threads import start_thread

_STEP_WAIT_SECONDS = 0.5  # for the end of a step, before the training thread is interrupted
_THREAD_SECONDS = 5.0  # for the training thread to run a pending call
_START_SECONDS = 30.0
_EXPORT_SECONDS = 120.0
_NO_RESPONSE = "{}'s profiler has to be {} by the training thread, which did not respond"


class TimedCapture:
    """Profiles for ``seconds``, with the framework's ``profiler`` if there is one."""

    def __init__(
        self,
        context: CaptureContext,
        record: Capture,
        seconds: float,
        profiler: Profiler | None,
        options: ProfileOptions,
    ) -> None:
        self.finished, self.is_requested = threading.Event(), True
        self._context, self._record, self._seconds, self._options = context, record, seconds, options
        self._sampling = ProfilerSession(PythonProfiler(), self.stop, self._interrupt)
        self._framework = ProfilerSession(profiler, self._interrupt, self._interrupt) if profiler else None
        self._main = self._framework or self._sampling
        self._scratch = context.path(f"{record.folder}/unfinished")
        self._started, self._interrupted = threading.Event(), threading.Event()
        self._early_because: str | None = None
        self._abandoned = False
        self._first_step: int | None = None
        self._last_step: int | None = None

    def start(self, other_stacks: Callable[[], str]) -> None:
        """Starts the capture's thread. The caller has acquired the context, and this capture releases it."""
        self._context.stop_at_exit()
        try:
            start_thread(lambda: self._run(other_stacks))
        except RuntimeError:
            self.release()
            raise

    def release(self) -> None:
        self._context.release(self)
        self.finished.set()

    def step_began(self, step: int) -> None:
        if self._is_recording():
            self._first_step = step if self._first_step is None else self._first_step
            self._main.begin_step(step, mark=not self._context.clock.annotated)

    def step_ended(self, step: int) -> None:
        self._main.end_step()
        if self._first_step is not None and self._is_recording():
            self._last_step = step
            if self._framework and (full := self._framework.is_full()):
                self._interrupt(full)
                self._framework.stop()

    def stop(self, reason: str) -> None:
        began_at = now()
        self._interrupt(reason)
        pending_calls.run_here_until(self.finished, STOP_SECONDS)
        self._context.paused_training(began_at)

    def _interrupt(self, reason: str) -> None:
        if not self._interrupted.is_set():
            self._early_because = reason
            self._interrupted.set()

    def _is_recording(self) -> bool:
        return self._started.is_set() and not self._main.halted.is_set()

    def _run(self, other_stacks: Callable[[], str]) -> None:
        context = self._context
        try:
            self._capture(other_stacks)
        except Exception as error:
            self._abandon()
            self._sampling.stop()
            with contextlib.suppress(Exception):
                failed = dataclasses.replace(self._record, state="failed", reason=describe_error(error))
                context.report(dataclasses.replace(failed, slowed_to=self._step_under_way()))
        finally:
            self.release()

    def _capture(self, other_stacks: Callable[[], str]) -> None:
        context, clock = self._context, self._context.clock
        stacks = describe_stacks("as the capture began")
        self._sampling.start(f"{self._scratch}-python", self._options)
        self._record = dataclasses.replace(self._record, started_at=now(), slowed_from=self._step_under_way())
        context.report(self._record)
        began = monotonic()
        problem = self._start_framework()
        self._interrupted.wait(self._seconds - (monotonic() - began if problem else 0))
        self._interrupted.set()  # from here on, nothing cuts it short
        early_because = self._early_because
        stacks += describe_stacks("as it ended")
        self._sampling.stop()
        problem = problem or self._stop_framework()
        source = self._sampling if problem or not self._framework else self._framework
        self._sampling.finished.wait()
        if source.error:
            raise OSError(source.error)
        traces = context.path(self._record.traces)
        os.rename(f"{self._scratch}{'-python' * (source is self._sampling)}/plugins", traces)
        shutil.rmtree(f"{self._scratch}-python", ignore_errors=True)
        with open(f"{traces}/{STACKS_FILE}", "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(stacks + other_stacks())
        has_steps = self._last_step is not None
        slowed_from, python_only = self._record.slowed_from, problem and f"only Python is traced: {problem}"
        record = dataclasses.replace(
            self._record,
            state="done",
            profiler=source.profiler.name,
            first_step=self._first_step if has_steps else None,
            last_step=self._last_step,
            slowed_from=(0 if clock.next else None) if slowed_from is None else slowed_from,
            slowed_to=self._step_under_way(),
            reason=join_reasons(self._record.reason, early_because, python_only),
            cut_off=early_because is not None,
            has_stacks=True,
        )
        context.report_done(record)

    def _step_under_way(self) -> int | None:
        clock = self._context.clock
        return clock.current if clock.next else None

    def _start_framework(self) -> str | None:
        """Starts the framework's profiler, and returns what went wrong, if anything."""
        session = self._framework
        if session is None:
            self._started.set()
            return None
        if (profiler := session.profiler).bound_to_thread:
            thread = self._context.training_thread or threading.main_thread().ident or 0
            delay, is_safe = _STEP_WAIT_SECONDS if self._context.clock.next else 0.0, profiler.is_safe_point
            call = pending_calls.PendingCall(thread, self._start_here, is_safe, delay, any_trainer=True)
            if call.wait_or_cancel(self._started, self._interrupted, max(_THREAD_SECONDS, self._seconds)):
                return _NO_RESPONSE.format(profiler.label, "started")
        else:
            start_thread(self._start_here)
        if not self._started.wait(_START_SECONDS):
            self._abandon()
            return f"the profiler did not start in {_START_SECONDS:g} s"
        return session.error

    def _start_here(self) -> bool:
        assert self._framework is not None
        try:
            self._framework.start(self._scratch, self._options)
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
        finally:
            self._started.set()
            if self._abandoned:
                self._framework.stop()
        return True

    def _stop_framework(self) -> str | None:
        session = self._framework
        if session is None:
            return None
        session.stop(_STEP_WAIT_SECONDS if self._context.clock.next else 0.0)
        if not pending_calls.wait_for(session.halted, _THREAD_SECONDS):
            return _NO_RESPONSE.format(session.profiler.label, "stopped")
        if not session.finished.wait(_EXPORT_SECONDS):
            return f"the profiler did not stop in {_EXPORT_SECONDS:g} s"
        return session.error

    def _abandon(self) -> None:
        self._abandoned = True
        if self._framework and self._started.is_set():
            self._framework.stop()
