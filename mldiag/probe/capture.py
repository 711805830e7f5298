"""One capture, from starting the profiler to its report."""

from __future__ import annotations

import dataclasses
import os
import shutil
import threading
from typing import Any, Callable

from mldiag.model.captures import Capture
from mldiag.model.schedule import Window
from mldiag.model.states import describe_error
from mldiag.probe.clock import StepClock, now
from mldiag.probe.jax_profiler import JaxProfiler

STOP_SECONDS = 5.0  # how long training waits for the export


class RunningCapture:
    def __init__(
        self,
        record: Capture,
        window: Window | None,
        profiler: JaxProfiler,
        clock: StepClock,
        report: Callable[[Capture], None],
    ) -> None:
        self.record, self.window, self.profiler = record, window, profiler
        self.exported = threading.Event()
        self._clock, self._report = clock, report
        self._stop_requested = threading.Event()
        self._outcome = threading.Lock()
        self._first_step: int | None = None
        self._last_step: int | None = None

    def start(self, spool: str, make_way: Callable[[], None]) -> None:
        self.profiler.wait_for_device()
        began_at = now()
        self.profiler.start(os.path.join(spool, self.record.folder), make_way)
        # Started now, because an exiting interpreter starts no threads.
        threading.Thread(target=self._export, args=(spool,), name="mldiag-capture", daemon=True).start()
        self._update()
        self._clock.pause(began_at)

    def step_began(self, step: int) -> None:
        if self._first_step is None:
            self._first_step = step
        self.profiler.begin_step(step)

    def step_renumbered(self, step: int) -> None:
        if self._last_step is None:
            self._first_step = step

    def step_ended(self, step: int, last: bool) -> None:
        if self._first_step is not None:
            self._last_step = step
        if last:
            self.profiler.wait_for_device()  # inside the step's span, which then covers its work
        self.profiler.end_step()

    def stop(self, early_because: str | None = None) -> None:
        self.profiler.disarm()
        try:
            self.profiler.wait_for_device()
            self.profiler.end_step()
        finally:
            began_at = now()
            self.record = dataclasses.replace(self.record, **self._steps_held(early_because))
            self._stop_requested.set()
        if not self.exported.wait(STOP_SECONDS):
            with self._outcome:
                if not self.exported.is_set():
                    reason = f"stopping the profiler stalled for over {STOP_SECONDS:g} s"
                    self._report(dataclasses.replace(self.record, state="stalled", reason=reason))
        self._clock.pause(began_at)

    def _steps_held(self, early_because: str | None) -> dict[str, Any]:
        first, last, window = self._first_step, self._last_step, self.window
        if first is None or last is None:
            if window is None:
                return {"state": "done", "reason": early_because, "cut_off": early_because is not None}
            return {"state": "skipped", "reason": f"no step of the window was finished: {early_because}"}
        reasons = [early_because] if early_because else []
        if window and first > window.first:
            reasons.insert(0, self.record.reason or f"the first step seen in the window was {first}")
        if window and last > window.last:
            reasons.append(f"the loop reported no step between {window.last} and {last}")
        cut_off = early_because is not None or (window is not None and first > window.first)
        reason = "; ".join(reasons) or None
        return {"state": "done", "first_step": first, "last_step": last, "reason": reason, "cut_off": cut_off}

    def _export(self, spool: str) -> None:
        self._stop_requested.wait()
        changes = {}
        try:
            self.profiler.stop()
        except Exception as error:
            changes = {"state": "failed", "reason": f"stopping the profiler raised {describe_error(error)}"}
        if changes or self.record.state != "done":
            shutil.rmtree(os.path.join(spool, self.record.traces), ignore_errors=True)
        with self._outcome:
            self._update(**changes)
            self.exported.set()

    def _update(self, **changes: Any) -> None:
        self.record = dataclasses.replace(self.record, **changes)
        self._report(self.record)
