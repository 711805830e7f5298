"""Decides, at the boundaries between steps, when captures start and stop."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import threading
from typing import Any, Callable, Iterator

from mldiag.model.captures import Capture, CaptureState
from mldiag.model.identity import path_key
from mldiag.model.schedule import Ranks, Schedule, Window, parse_ranks, parse_schedule
from mldiag.model.states import describe_error
from mldiag.probe.capture import RunningCapture
from mldiag.probe.clock import StepClock, now
from mldiag.probe.jax_profiler import JaxProfiler
from mldiag.probe.process import current_rank
from mldiag.probe.safety import at_exit, raised_by_signal_handler
from mldiag.probe.spool import SpoolWriter

_EXPORT_SECONDS_AT_EXIT = 10.0


class CaptureScheduler:
    """The loop compares its step with ``due``, and calls in only from there on."""

    def __init__(
        self,
        spool: str,
        job: dict[str, Any],
        clock: StepClock,
        writer: SpoolWriter,
        guarded: Callable[..., Any],
    ) -> None:
        self._job = job
        self.due: float = math.inf
        self._spool, self._clock, self._note = spool, clock, writer.note
        self._schedule, self._ranks = Schedule(), Ranks(None)
        self._window: Window | None = None
        self._obstacle: str | None = None  # why the window's capture has not started
        self._running: RunningCapture | None = None
        self._latest: RunningCapture | None = None
        self._turn = threading.Lock()
        self._counts: dict[str, int] = {}
        self._explained: set[tuple[str, str]] = set()
        self._claimed: list[str] = []
        self._reclaimable: frozenset[str] = frozenset()

    def close(self) -> None:
        self.due = math.inf

    def follow(self) -> None:
        settings = self._job["settings"]
        self._schedule, self._ranks = (
            parse_schedule(settings["profile"]),
            parse_ranks(settings["profile_ranks"]),
        )
        self._window = self._schedule.next_window(self._clock.next)
        self._set_due()

    def continue_in_child(self, parent: CaptureScheduler) -> None:
        if parent._latest is not None:
            parent._latest.profiler.disarm()
        elif self._clock.timed:
            self.follow()
        parent._running = parent._latest = None  # so that its exit hook does nothing here

    def take_back(self) -> None:
        """The step that was reported as done has yet to run, so what followed from that is undone."""
        with self._exclusively() as allowed:
            if allowed:
                if self._running and self._running.window:
                    self._stop("the loop had not started")
                self._reclaimable = frozenset(self._claimed)
                self._advance(self._clock.next)

    def step_begins(self, step: int) -> None:
        with self._exclusively() as allowed:
            if not allowed:
                return
            if self._running and self._running.window and step > self._running.window.last:
                self._stop(f"the loop jumped to step {step}")
            self._pass_windows_before(step)
            if self._window and step >= self._window.first:
                self._start_window(self._window)
            if self._running:
                self._running.step_began(step)

    def step_ended(self, step: int) -> None:
        with self._exclusively() as allowed:
            if allowed and self._running:
                last = self._running.window is not None and step >= self._running.window.last
                self._running.step_ended(step, last)
                if last:
                    self._stop()

    def step_renumbered(self, step: int) -> None:
        running = self._running
        if running:
            running.step_renumbered(step)

    def start_named(self, name: str) -> RunningCapture | None:
        with self._exclusively() as allowed:
            if allowed and current_rank() in self._ranks:
                obstacle = self._obstacle_now()
                if obstacle and (name, obstacle) in self._explained:
                    return None  # a decorated function may be called a million times
                record = self._claim_named(name)
                if obstacle:
                    self._explained.add((name, obstacle))
                    self._report(dataclasses.replace(record, state="skipped", reason=obstacle))
                    return None
                self._start(record, None)
                if self._running and self._clock.next:
                    self._running.step_began(self._clock.step if self._clock.open else self._clock.next)
                return self._running
        return None

    def stop_named(self, capture: RunningCapture) -> None:
        if self._running is capture:
            self._end_running(None)

    def settle(self) -> None:
        self._end_running("the job ended")
        if self._window and self._obstacle:
            self._skip(self._window, self._obstacle)
            self._advance(self._window.last + 1)
        latest, self._latest = self._latest, None
        if latest:
            latest.exported.wait(_EXPORT_SECONDS_AT_EXIT)

    def _end_running(self, early_because: str | None, mid_step: bool = False) -> None:
        with self._exclusively() as allowed:
            if allowed and self._running:
                window = self._running.window
                if self._clock.open and not mid_step:
                    self._running.step_ended(self._clock.step, last=True)
                    if window and self._clock.step >= window.last:
                        early_because = None  # ``mldiag.step`` never hears of the last step's end
                self._stop(early_because)

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[bool]:
        # Never waits: the holder may be the very frame that a signal handler interrupted.
        allowed = self._turn.acquire(blocking=False)
        try:
            yield allowed
        finally:
            if allowed:
                self._set_due()
                self._turn.release()

    def _set_due(self) -> None:
        self.due = -math.inf if self._running else self._window.first if self._window else math.inf

    def _advance(self, step: int) -> None:
        self._window, self._obstacle = self._schedule.next_window(step), None

    def _pass_windows_before(self, step: int) -> None:
        window = self._window
        if window is None or step <= window.last:
            return
        missed = f"the window was never reached: the loop went past it to step {step}"
        self._skip(window, self._obstacle or missed)
        for other in self._schedule.promised():
            if window.last < other.first and other.last < step:
                self._skip(other, missed)
        self._advance(step)

    def _skip(self, window: Window, reason: str) -> None:
        record = _new_record(window.session_id, "scheduled", "skipped", reason)
        if record.rank in self._ranks and self._claim(record):
            self._report(record)

    def _start_window(self, window: Window) -> None:
        record = _new_record(window.session_id, "scheduled", "capturing", self._obstacle)
        if record.rank not in self._ranks:
            self._window = None
            return
        self._obstacle = self._obstacle_now()
        if not self._obstacle:  # otherwise the window's next step tries again
            self._advance(window.last + 1)
            if self._claim(record):
                self._start(record, window)

    def _obstacle_now(self) -> str | None:
        profiler = JaxProfiler.find()
        if profiler is None:
            return "the process is not using JAX, the only framework that mldiag can profile"
        if self._running or (self._latest and not self._latest.exported.is_set()):
            return "another capture had not finished"
        return "the script's own profiler was running" if profiler.busy else None

    def _claim(self, record: Capture) -> bool:
        """Several processes can share a rank; the first to reach a session takes it."""
        try:
            os.makedirs(os.path.join(self._spool, record.folder))
        except FileExistsError:
            return record.folder in self._reclaimable
        self._claimed.append(record.folder)
        return True

    def _claim_named(self, name: str) -> Capture:
        while True:
            count = self._counts[name] = self._counts.get(name, 0) + 1
            record = _new_record(f"{path_key(name)}-{count}", "programmatic", "capturing", None)
            if self._claim(record):
                return record

    def _start(self, record: Capture, window: Window | None) -> None:
        profiler = JaxProfiler.find()
        assert profiler is not None
        capture = RunningCapture(record, window, profiler, self._clock, self._report)
        try:
            capture.start(self._spool, self._make_way)
        except Exception as error:
            reason = f"starting the profiler raised {describe_error(error)}"
            self._report(dataclasses.replace(record, state="failed", reason=reason))
            if raised_by_signal_handler(error):
                raise
            return
        self._running = self._latest = capture
        at_exit(self.settle)

    def _make_way(self) -> None:
        self._end_running("the script started its own profiler", mid_step=True)

    def _stop(self, early_because: str | None = None) -> None:
        running, self._running = self._running, None
        if running:
            running.stop(early_because)

    def _report(self, record: Capture) -> None:
        self._note({"kind": "capture", **dataclasses.asdict(record), "updated_at": now()})


def _new_record(session: str, trigger: str, state: CaptureState, reason: str | None) -> Capture:
    return Capture(session, current_rank(), trigger, state, now(), reason=reason)
