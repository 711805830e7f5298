"""Decides, at the boundaries between steps, when captures start and stop."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import threading
from typing import Iterator

from mldiag.model.captures import PROGRAMMATIC, SCHEDULED, TRIGGERED, Capture
from mldiag.model.identity import path_key
from mldiag.model.profile_options import parse_options
from mldiag.model.schedule import AtStep, Length, Window
from mldiag.model.schedule_text import parse_ranks, parse_schedule
from mldiag.model.slowdown import BLOCK_SECONDS
from mldiag.probe import pending_calls
from mldiag.probe.capture import profiler_session
from mldiag.probe.capture.auto import AutoCapture
from mldiag.probe.capture.capture_context import CaptureContext, new_capture_record
from mldiag.probe.capture.inbox import Inbox
from mldiag.probe.capture.requested_steps import start_step_request
from mldiag.probe.capture.requested_time import note_trainer, start_timed_requests
from mldiag.probe.capture.speed import SpeedMonitor
from mldiag.probe.capture.step_capture import StepCapture
from mldiag.probe.devices.cuda import is_capturing_graph
from mldiag.probe.devices.visible import VisibleDevices
from mldiag.probe.process import current_rank
from mldiag.probe.profilers import PROFILERS, find_step_profiler
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.context import RecordingContext
from mldiag.probe.stacks.dumps import StackDumps
from mldiag.probe.stacks.stack_reporter import StackReporter
from mldiag.probe.startup.process_start import first_stage_in

_EXPORT_SECONDS_AT_EXIT = 10.0


class CaptureScheduler:
    """Starts and stops captures for the schedule, for requests and for ``mldiag.profile``.

    To keep steps cheap, the loop calls in only from step ``due``, and checks speed from ``speed_check_at``.
    """

    def __init__(self, recording: RecordingContext, dumps: StackDumps | None) -> None:
        self.due: float = math.inf
        self.speed_check_at = math.inf
        self.paused = False  # while another experiment's scheduler handles this process's requests
        self._clock, self._writer, self._guarded = recording.clock, recording.writer, recording.guarded
        self._context = CaptureContext(recording, self.at_exit)
        self._inbox = Inbox(self._context, lambda: recording.guarded(self._tick))
        # The first scheduler takes over from the first stage, which has seen the process start.
        stage = first_stage_in(recording.spool)
        stage = stage if stage and not stage.is_loaded else None
        self._stack_reporter = StackReporter(self._context, dumps, stage.requests.question if stage else None)
        self._visible = VisibleDevices(recording.spool, stage.environment if stage else os.environ)
        if stage:
            self._inbox.started_at = stage.requests.started_at
        self._window: Window | None = None
        self._blocker: str | None = None  # why the window's capture has not started
        self._timed_step: tuple[int, Length] | None = None
        self._speed: SpeedMonitor | None = None
        self._slowdown_check_at = math.inf
        self.auto: AutoCapture | None = None
        self._lock = threading.Lock()
        self._counts: dict[str, int] = {}
        self._explained: set[tuple[str, str]] = set()
        self._has_settings = False
        profiler_session.watch_script_profilers()  # now, to see PyTorch's from its warm-up on
        atexit.register(self.at_exit)
        self._inbox.open()

    @property
    def training_thread(self) -> int | None:
        return self._context.training_thread

    @property
    def is_capturing(self) -> bool:
        return self._context.current is not None

    def apply_settings(self) -> None:
        """Plans the captures from the job's settings, which ``mldiag.run`` may change."""
        context, settings = self._context, self._context.job["settings"]
        context.schedule = parse_schedule(settings["profile"])
        context.ranks = parse_ranks(settings["profile_ranks"])
        context.options = parse_options(settings.get("profile_options"))
        self._speed = SpeedMonitor(self._clock, context.options) if context.schedule.on_slowdown else None
        self.auto = AutoCapture(self._inbox) if context.schedule.has_auto else None
        self._slowdown_check_at = 0.0 if self._speed else math.inf
        self.speed_check_at = 0.0 if self.auto else self._slowdown_check_at
        self._inbox.clock_capture = context.schedule.next_clock_capture()
        self._has_settings = True
        self._plan_from(self._clock.next)
        self._set_due()

    def close(self) -> None:
        self._inbox.close()
        atexit.unregister(self.at_exit)

    def continue_in_child(self, parent: CaptureScheduler) -> None:
        if parent._has_settings and self._clock.timed and parent._context.current is None:
            self.apply_settings()
        atexit.unregister(parent.at_exit)

    def rewind(self) -> None:
        """Plans again after the step counter has gone back, and undoes what followed from its old value."""
        with self._exclusively() as allowed:
            if allowed:
                current = self._context.current
                if isinstance(current, StepCapture) and current.window:
                    current.stop("the loop had not started")
                self._context.allow_claims_again()
                self._plan_from(self._clock.next)

    def step_begins(self, step: int) -> None:
        if is_capturing_graph():  # no work is done in it, and a profiler's start or stop would abort it
            return
        with self._exclusively() as allowed:
            if not allowed:
                return
            context = self._context
            pending_calls.run_here(trains=True)
            if isinstance(context.current, StepCapture):
                context.current.stop_before(step)
            self._skip_windows_before(step)
            if self._window and step >= self._window.first:
                self._start_window(self._window)
            if self._timed_step and step >= self._timed_step[0]:
                first, length = self._timed_step
                self._timed_step = context.schedule.next_timed_step(step + 1)
                self._inbox.schedule(AtStep.session_id(first), SCHEDULED, length, led=False)
            if self._inbox.waiting and self._clock.timed:
                start_step_request(self._inbox, step)
            if current := context.current:
                current.step_began(step)

    def step_ended(self, step: int) -> None:
        if is_capturing_graph():
            return
        with self._exclusively() as allowed:
            if allowed:
                self._note_trainer()
                if current := self._context.current:
                    current.step_ended(step)

    def check_speed(self, step: int) -> None:
        """Requests the captures that the schedule asks for after the warm-up, or on a slowdown."""
        if self.auto and self._clock.timed and not is_capturing_graph():
            auto, self.auto = self.auto, None  # so that an error is not repeated at every step
            auto.step_done(step)
            self.auto = None if auto.is_done else auto
            if self._inbox.waiting:
                self.due = -math.inf
        if now() >= self._slowdown_check_at:
            self._check_for_slowdown(step)
        self.speed_check_at = 0.0 if self.auto else self._slowdown_check_at

    def _check_for_slowdown(self, step: int) -> None:
        context, speed, length = self._context, self._speed, self._context.schedule.on_slowdown
        if speed and length:
            self._slowdown_check_at = now() + BLOCK_SECONDS
            disturbed = self.is_capturing or now() < self._inbox.disturbed_until
            slowdown = speed.step_done(step, context.finished_count, disturbed)
            # Ranks wait for each other, so one that is slow slows the leader too.
            if slowdown and current_rank() == context.ranks.lowest:
                self._inbox.schedule(f"slowdown-at-{step}", TRIGGERED, length, True, str(slowdown))
                self.due = -math.inf

    def phase_held_steps(self, name: str) -> None:
        if self._speed:
            self._speed.phase_held_steps(name)

    def _note_trainer(self) -> None:
        context = self._context
        first, context.training_thread = context.training_thread is None, threading.get_ident()
        if first and self._clock.timed:
            note_trainer(context.spool, current_rank())

    def step_renumbered(self, step: int) -> None:
        """Relabels a capture's first step, for a framework that runs several steps in one go."""
        if isinstance(current := self._context.current, StepCapture):
            current.step_renumbered(step)

    def start_named(self, name: str) -> StepCapture | None:
        """Starts the capture of an ``mldiag.profile`` block, or reports once why it cannot."""
        context = self._context
        with self._exclusively() as allowed:
            if not allowed or current_rank() not in context.ranks or (name, "budget") in self._explained:
                return None
            self._interrupt_requested("a block of the script's began its capture")
            blocker = self._why_blocked()
            if blocker and (name, blocker) in self._explained:
                return None  # a decorated function may be called a million times
            record = self._next_named(name)
            if blocker:
                self._explained.add((name, blocker))
                context.refuse(record, "skipped", blocker)
            elif context.is_over_budget(record, explain=True):
                self._explained.add((name, "budget"))
            elif capture := self._start(record, None, None):
                if self._clock.next:
                    capture.step_began(self._clock.current)
                return capture
        return None

    def stop_named(self, capture: StepCapture) -> None:
        if self._context.current is not capture:
            return
        if capture.is_recording:
            capture.stop_with_step(None)
        else:
            capture.finish_here()

    def flush(self) -> None:
        """Stops the running capture as the job ends, and waits a limited time for its export."""
        current = self._context.current
        if isinstance(current, StepCapture):
            current.stop_with_step("the job ended")
        elif current:
            current.stop("the job ended")
        pending_calls.run_here()
        if self._window and self._blocker:
            self._skip(self._window, self._blocker)
            self._advance(self._window.last + 1)
        if current:
            current.finished.wait(_EXPORT_SECONDS_AT_EXIT)

    def at_exit(self) -> None:
        """Closes the inbox first, since a capture that began now would be killed inside the profiler."""
        self._inbox.close()
        self._guarded(self.flush)
        self._guarded(self._inbox.expire_all)
        self._guarded(self._report_devices)

    def _report_devices(self) -> None:
        self._visible.report(trains=self._context.makes_steps)

    def _tick(self) -> None:
        """Does the periodic work, on the inbox's thread."""
        self._writer.update_rank()
        self._report_devices()
        if self.paused and not self._context.current:
            return
        self._stack_reporter.poll()
        self._inbox.poll()
        start_timed_requests(self._inbox)
        pending_calls.interrupt_main_thread()
        if self._needs_every_step():
            self.due = -math.inf

    def _needs_every_step(self) -> bool:
        return bool(self._context.current or self._inbox.waiting or pending_calls.any_queued())

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[bool]:
        # Never waits: the holder may be the very frame that a signal handler interrupted.
        allowed = self._lock.acquire(blocking=False)
        try:
            yield allowed
        finally:
            if allowed:
                self._set_due()
                self._lock.release()

    def _set_due(self) -> None:
        if self._needs_every_step() or not self._context.training_thread:
            self.due = -math.inf
        else:
            starts = (self._window and self._window.first, self._timed_step and self._timed_step[0])
            self.due = min((step for step in starts if isinstance(step, int)), default=math.inf)

    def _plan_from(self, step: int) -> None:
        self._advance(step)
        self._timed_step = self._context.schedule.next_timed_step(step)

    def _advance(self, step: int) -> None:
        self._window, self._blocker = self._context.schedule.next_window(step), None

    def _skip_windows_before(self, step: int) -> None:
        window = self._window
        if window is None or step <= window.last:
            return
        missed = f"the window was never reached: the loop went past it to step {step}"
        self._skip(window, self._blocker or missed)
        for other in self._context.schedule.promised():
            if window.last < other.first and other.last < step:
                self._skip(other, missed)
        self._advance(step)

    def _skip(self, window: Window, reason: str) -> None:
        record = new_capture_record(window.session_id, SCHEDULED)
        if record.rank in self._context.ranks:
            self._context.refuse(record, "skipped", reason)

    def _start_window(self, window: Window) -> None:
        context, late_because = self._context, self._blocker
        record = new_capture_record(window.session_id, SCHEDULED)
        is_chosen = record.rank in context.ranks
        if not is_chosen or context.is_over_budget(record, explain=window in context.schedule.promised()):
            self._advance(window.last + 1)
            return
        self._interrupt_requested(f"the scheduled capture of {window} began")
        self._blocker = self._why_blocked()
        if not self._blocker:  # otherwise the window's next step tries again
            self._advance(window.last + 1)
            self._start(record, window, late_because)

    def _interrupt_requested(self, reason: str) -> None:
        """Stops a requested capture, which can be repeated, for a window or a block, which cannot."""
        current = self._context.current
        if current and current.is_requested and find_step_profiler(self._context.options.framework):
            current.stop(reason)

    def _why_blocked(self) -> str | None:
        framework = self._context.options.framework
        if find_step_profiler(framework) is None:
            *others, last = (driver.label for driver in PROFILERS.values())
            wanted = f"{', '.join(others)} or {last}" if framework == "auto" else framework
            return f"the process is not using {wanted}"
        return profiler_session.CAPTURE_RUNNING if self._context.current else profiler_session.why_blocked()

    def _next_named(self, name: str) -> Capture:
        while True:
            count = self._counts[name] = self._counts.get(name, 0) + 1
            record = new_capture_record(f"{path_key(name)}-{count}", PROGRAMMATIC)
            if not self._context.is_claimed(record):
                return record

    def _start(self, record: Capture, window: Window | None, late_because: str | None) -> StepCapture | None:
        context = self._context
        if not (context.claim(record) and (profiler := find_step_profiler(context.options.framework))):
            return None
        capture = StepCapture(context, record, profiler, window, late_because)
        capture.start(context.options)
        return capture
