"""A capture that the training thread begins and ends: of whole steps, or of a block of code."""

from __future__ import annotations

import dataclasses
import shutil
import threading
from typing import Any

from mldiag.model.captures import Capture
from mldiag.model.options import ProfileOptions
from mldiag.model.schedule import Window
from mldiag.probe import pending_calls
from mldiag.probe.capture.capture_context import CaptureContext, joined
from mldiag.probe.capture.tracing import OURS_RUNNING, CannotStartError, Tracing
from mldiag.probe.profilers.base import Profiler
from mldiag.probe.recording.clock import now
from mldiag.probe.safety import raised_by_signal_handler

STOP_SECONDS = 5.0  # how long training waits for the export


class RunningCapture:
    """``late_because`` explains a first step after the window's, and ``record.reason`` the capture itself."""

    def __init__(
        self,
        desk: CaptureContext,
        record: Capture,
        profiler: Profiler,
        window: Window | None = None,
        late_because: str | None = None,
        is_requested: bool = False,
    ) -> None:
        self.window, self.is_requested, self.finished = window, is_requested, threading.Event()
        self._desk, self._clock, self._late_because = desk, desk.clock, late_because
        self._record = dataclasses.replace(record, profiler=profiler.name)
        self._profiler = profiler
        self._tracing = Tracing(profiler, self.give_way, self._cut_short, self._exported)
        self._not_stopped = [True]
        self._was_cut_short = False
        self._outcome = threading.Lock()
        self._first_step: int | None = None
        self._last_step: int | None = None

    @property
    def is_recording(self) -> bool:
        return bool(self._not_stopped)

    def start(self, options: ProfileOptions) -> None:
        clock, began_at = self._clock, None
        step = (clock.step if clock.open else clock.next) if clock.next or self.window else None
        if not self._desk.take_turn(self):  # a capture by duration has begun this very moment
            self._not_stopped.clear()
            self._finish(state="skipped", reason=OURS_RUNNING)
            return
        try:
            self._profiler.wait_for_device()
            began_at = now()
            self._tracing.start(self._desk.path(self._record.folder), options)
        except BaseException as error:
            self._not_stopped.clear()
            state = "skipped" if isinstance(error, CannotStartError) else "failed"
            self._finish(
                state=state, reason=self._tracing.error or f"waiting for the device raised {error!r}"
            )
            if not isinstance(error, Exception) or raised_by_signal_handler(error):
                raise
        else:
            self._update(started_at=now(), slowed_from=step, slowed_to=self.window and self.window.last)
        if began_at is not None:
            self._desk.held_up_training(began_at)

    def stop_before(self, step: int) -> None:
        if self._was_cut_short:  # as after any capture, training waits for the export
            self._was_cut_short, began_at = False, now()
            self._tracing.stop()
            self.finish_here()
            self._desk.held_up_training(began_at)
        elif self.window and step > self.window.last:
            self.give_way(f"the loop jumped to step {step}")

    def step_began(self, step: int) -> None:
        if not self.is_recording:
            return
        if self._first_step is None:
            self._first_step = step
        self._tracing.step_began()
        if not self._clock.annotated:
            self._tracing.begin_step(step)

    def step_renumbered(self, step: int) -> None:
        if self._last_step is None:
            self._first_step = step

    def step_ended(self, step: int) -> None:
        if self.is_recording:
            if self._first_step is not None:
                self._last_step = step
            if self.window and step >= self.window.last:
                self.give_way(None)
            elif full := self._tracing.is_full():
                self.give_way(full)
            else:
                self._tracing.end_step()

    def end_with_the_step(self, early_because: str | None) -> None:
        """``mldiag.step`` never hears of its last step's end."""
        if self._clock.open and self._first_step is not None and self.is_recording:
            self._last_step = self._clock.step
            if self.window and self._last_step >= self.window.last:
                early_because = None
        self.give_way(early_because)

    def finish_here(self) -> None:
        """Another thread may have stopped the capture, and have left the profiler to this one."""
        pending_calls.run_here()
        self.finished.wait(STOP_SECONDS if self._tracing.halted.is_set() else 0)

    def give_way(self, reason: str | None) -> None:
        """Stops the capture. A ``reason`` means that this is early."""
        try:
            self._not_stopped.pop()
        except IndexError:
            return
        try:
            self._profiler.wait_for_device()  # inside the last step's span, which then covers its work
            self._tracing.end_step()
        finally:
            began_at = now()
            self._record = dataclasses.replace(
                self._record, **self._steps_held(reason), **self._steps_slowed()
            )
            self._tracing.stop()
        if not self._tracing.wait(self.finished, STOP_SECONDS):
            with self._outcome:
                if not self.finished.is_set():
                    stalled = f"stopping the profiler stalled for over {STOP_SECONDS:g} s"
                    self._desk.report(dataclasses.replace(self._record, state="stalled", reason=stalled))
        self._desk.held_up_training(began_at)

    def _cut_short(self, reason: str) -> None:
        try:
            self._not_stopped.pop()
        except IndexError:
            return
        self._record = dataclasses.replace(self._record, **self._steps_held(reason), **self._steps_slowed())
        self._was_cut_short = True

    def _steps_slowed(self) -> dict[str, Any]:
        clock, first = self._clock, self._record.slowed_from
        if first is None:
            first = self._first_step
        if first is None:
            return {}
        # Unless the last step has just ended, the capture stops inside one.
        ended = (
            self.window is not None and self._last_step is not None and self._last_step >= self.window.last
        )
        last = clock.step if clock.open or ended else clock.next
        return {"slowed_from": min(first, last), "slowed_to": last}

    def _steps_held(self, early_because: str | None) -> dict[str, Any]:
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
        reason, cut_off = joined(self._record.reason, late, early_because, long), bool(early_because or late)
        return {"state": "done", "first_step": first, "last_step": last, "reason": reason, "cut_off": cut_off}

    def _exported(self) -> None:
        if not self.finished.is_set() and self._record.started_at is not None:
            error = self._tracing.error
            self._finish(**({"state": "failed", "reason": error} if error else {}))

    def _finish(self, **changes: Any) -> None:
        record = self._record = dataclasses.replace(self._record, **changes)
        with self._outcome:
            try:
                if record.state == "done":
                    self._desk.report_done(record)
                else:
                    shutil.rmtree(self._desk.path(record.traces), ignore_errors=True)
                    self._desk.report(record)
            finally:
                self._desk.end_turn(self)
                self.finished.set()

    def _update(self, **changes: Any) -> None:
        self._record = dataclasses.replace(self._record, **changes)
        self._desk.report(self._record)
