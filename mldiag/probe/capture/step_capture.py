"""A capture that the training thread begins and ends: of whole steps, or of a block of code."""

from __future__ import annotations

import dataclasses
import shutil
import threading
from typing import Any

from mldiag.model.captures import Capture
from mldiag.model.profile_options import ProfileOptions
from mldiag.model.schedule import Window
from mldiag.probe import pending_calls
from mldiag.probe.capture.capture_context import CaptureContext, join_reasons
from mldiag.probe.capture.profiler_session import CAPTURE_RUNNING, CannotStartError, ProfilerSession
from mldiag.probe.profilers.base import Profiler
from mldiag.probe.recording.clock import now
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.threads import allocate_lock

STOP_SECONDS = 5.0  # how long training waits for the export


class StepCapture:
    """Profiles the steps of ``window``, or without one a block. ``late_because`` explains a late start."""

    def __init__(
        self,
        context: CaptureContext,
        record: Capture,
        profiler: Profiler,
        window: Window | None = None,
        late_because: str | None = None,
        is_requested: bool = False,
    ) -> None:
        self.window, self.is_requested, self.finished = window, is_requested, threading.Event()
        self._context, self._clock, self._late_because = context, context.clock, late_because
        self._record = dataclasses.replace(record, profiler=profiler.name)
        self._profiler = profiler
        self._session = ProfilerSession(profiler, self.stop, self._cut_short, self._exported)
        self._stopped = allocate_lock()  # acquired once, by the thread that stops the capture
        self._was_cut_short = False
        self._report_lock = threading.Lock()
        self._first_step: int | None = None
        self._last_step: int | None = None

    @property
    def is_recording(self) -> bool:
        return not self._stopped.locked()

    def start(self, options: ProfileOptions) -> None:
        self._context.stop_at_exit()
        step, began_at = self._clock.current if self._clock.next or self.window else None, None
        if not self._context.acquire(self):  # a capture by duration has begun this very moment
            self._stopped.acquire(False)
            self._finish(state="skipped", reason=CAPTURE_RUNNING)
            return
        try:
            self._profiler.wait_for_device()
            began_at = now()
            self._session.start(self._context.path(self._record.folder), options)
        except BaseException as error:
            self._stopped.acquire(False)
            state = "skipped" if isinstance(error, CannotStartError) else "failed"
            reason = self._session.error or f"waiting for the device raised {error!r}"
            self._finish(state=state, reason=reason)
            if not isinstance(error, Exception) or raised_by_signal_handler(error):
                raise
        else:
            self._update(started_at=now(), slowed_from=step, slowed_to=self.window and self.window.last)
            self._context.report(self._record)
        if began_at is not None:
            self._context.paused_training(began_at)

    def stop_before(self, step: int) -> None:
        """Finishes a capture that was cut short, or whose window lies before ``step``."""
        if self._was_cut_short:  # as after any capture, training waits for the export
            self._was_cut_short, began_at = False, now()
            self._session.stop()
            self.finish_here()
            self._context.paused_training(began_at)
        elif self.window and step > self.window.last:
            self.stop(f"the loop jumped to step {step}")

    def step_began(self, step: int) -> None:
        if not self.is_recording:
            return
        if self._first_step is None:
            self._first_step = step
        self._session.begin_step(step, mark=not self._clock.annotated)

    def step_renumbered(self, step: int) -> None:
        if self._last_step is None:
            self._first_step = step

    def step_ended(self, step: int) -> None:
        if self.is_recording:
            if self._first_step is not None:
                self._last_step = step
            if self.window and step >= self.window.last:
                self.stop(None)
            elif full := self._session.is_full():
                self.stop(full)
            else:
                self._session.end_step()

    def stop_with_step(self, early_because: str | None) -> None:
        """Stops the capture and counts the open step, whose end ``mldiag.step`` never reports."""
        if self._clock.open and self._first_step is not None and self.is_recording:
            self._last_step = self._clock.step
            if self.window and self._last_step >= self.window.last:
                early_because = None
        self.stop(early_because)

    def finish_here(self) -> None:
        """Halts the profiler, if another thread stopped the capture and left that to this one."""
        pending_calls.run_here()
        self.finished.wait(STOP_SECONDS if self._session.halted.is_set() else 0)

    def stop(self, reason: str | None) -> None:
        """Stops the capture, and waits a short time for its export. A ``reason`` means that this is early."""
        if not self._stopped.acquire(False):
            return
        try:
            self._profiler.wait_for_device()  # inside the last step's span, which then covers its work
            self._session.end_step()
        finally:
            began_at = now()
            self._update(**self._steps_captured(reason), **self._steps_slowed())
            self._session.stop()
        if not pending_calls.wait_for(self.finished, STOP_SECONDS):
            with self._report_lock:
                if not self.finished.is_set():
                    stalled = f"stopping the profiler stalled for over {STOP_SECONDS:g} s"
                    self._context.report(dataclasses.replace(self._record, state="stalled", reason=stalled))
        self._context.paused_training(began_at)

    def _cut_short(self, reason: str) -> None:
        if not self._stopped.acquire(False):
            return
        self._update(**self._steps_captured(reason), **self._steps_slowed())
        self._was_cut_short = True

    def _steps_slowed(self) -> dict[str, Any]:
        first = self._first_step if self._record.slowed_from is None else self._record.slowed_from
        if first is None:
            return {}
        # Unless the last step has just ended, the capture stops inside one.
        ended = self.window and self._last_step is not None and self._last_step >= self.window.last
        last = self._clock.step if ended else self._clock.current
        return {"slowed_from": min(first, last), "slowed_to": last}

    def _steps_captured(self, early_because: str | None) -> dict[str, Any]:
        first, last, window = self._first_step, self._last_step, self.window
        if first is None or last is None:
            if window is None:
                return {"state": "done", "reason": early_because, "cut_off": early_because is not None}
            return {"state": "skipped", "reason": f"no step of the window was finished: {early_because}"}
        late = long = None
        if window and first > window.first:
            late = self._late_because or f"the first step seen in the window was {first}"
        if window and last > window.last:
            long = f"the loop reported no step between {window.last} and {last}"
        reason = join_reasons(self._record.reason, late, early_because, long)
        cut_off = bool(early_because or late)
        return {"state": "done", "first_step": first, "last_step": last, "reason": reason, "cut_off": cut_off}

    def _exported(self) -> None:
        if not self.finished.is_set() and self._record.started_at is not None:
            error = self._session.error
            self._finish(**({"state": "failed", "reason": error} if error else {}))

    def _finish(self, **changes: Any) -> None:
        record = self._update(**changes)
        with self._report_lock:
            try:
                if record.state == "done":
                    self._context.report_done(record)
                else:
                    shutil.rmtree(self._context.path(record.traces), ignore_errors=True)
                    self._context.report(record)
            finally:
                self._context.release(self)
                self.finished.set()

    def _update(self, **changes: Any) -> Capture:
        self._record = dataclasses.replace(self._record, **changes)
        return self._record
