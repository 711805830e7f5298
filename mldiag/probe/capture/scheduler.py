"""Decides, at the boundaries between steps, when captures start and stop."""

from __future__ import annotations

import atexit
import contextlib
import math
import threading
from typing import Any, Callable, Iterator

from mldiag.model.captures import PROGRAMMATIC, SCHEDULED, TRIGGERED, Capture
from mldiag.model.identity import path_key
from mldiag.model.options import ProfileOptions, parse_options
from mldiag.model.schedule import AtStep, Length, Window
from mldiag.model.schedule_text import parse_ranks, parse_schedule
from mldiag.model.slowdown import BLOCK_SECONDS
from mldiag.probe import pending_calls
from mldiag.probe.capture import election, tracing
from mldiag.probe.capture.capture_context import CaptureContext, new_record
from mldiag.probe.capture.inbox import Inbox
from mldiag.probe.capture.requested_steps import next_requested
from mldiag.probe.capture.requested_time import start_due
from mldiag.probe.capture.running_capture import RunningCapture
from mldiag.probe.capture.speed import SpeedWatch
from mldiag.probe.devices.cuda import is_capturing_graph
from mldiag.probe.devices.visible import VisibleDevices
from mldiag.probe.profilers import find_profiler
from mldiag.probe.ranks import current_rank
from mldiag.probe.recording.clock import StepClock, now
from mldiag.probe.recording.spool import SpoolWriter
from mldiag.probe.safety import at_exit
from mldiag.probe.stacks.dumps import Dumps
from mldiag.probe.stacks.stack_reporter import StackReporter

_EXPORT_SECONDS_AT_EXIT = 10.0


class CaptureScheduler:
    """The loop compares its step with ``due``, and its time with ``judge_at``, and calls in from there on."""

    def __init__(
        self,
        spool: str,
        job: dict[str, Any],
        clock: StepClock,
        writer: SpoolWriter,
        guarded: Callable[..., Any],
        dumps: Dumps | None,
        spent: Callable[[str, float], None],
    ) -> None:
        self.due: float = math.inf
        self.judge_at = math.inf
        self.paused = False  # while another experiment's scheduler answers for this process
        self._clock, self._writer, self._guarded = clock, writer, guarded
        self._desk = CaptureContext(spool, job, clock, writer.note, spent)
        self._witness = StackReporter(self._desk, writer.note, dumps)
        self._inbox = Inbox(self._desk, lambda: guarded(self._tick))
        self._visible = VisibleDevices(spool)
        self._window: Window | None = None
        self._obstacle: str | None = None  # why the window's capture has not started
        self._timed_step: tuple[int, Length] | None = None
        self._speed: SpeedWatch | None = None
        self._turn = threading.Lock()
        self._counts: dict[str, int] = {}
        self._explained: set[tuple[str, str]] = set()
        self._following = False
        tracing.set_tripwires()  # PyTorch's has to see the script's profiler from its warm-up on
        atexit.register(self.leave)
        self._inbox.open()

    @property
    def training_thread(self) -> int | None:
        return self._desk.training_thread

    @property
    def is_capturing(self) -> bool:
        return self._desk.current is not None

    def follow(self) -> None:
        """Takes up the job's settings, which ``mldiag.run`` may change."""
        desk, settings = self._desk, self._desk.job["settings"]
        desk.schedule, desk.ranks = (
            parse_schedule(settings["profile"]),
            parse_ranks(settings["profile_ranks"]),
        )
        desk.options = parse_options(settings.get("profile_options"))
        self._speed = SpeedWatch(self._clock, desk.options) if desk.schedule.on_slowdown else None
        self.judge_at = 0.0 if self._speed else math.inf
        self._inbox.appointment = desk.schedule.next_appointment()
        self._following = True
        self._plan_from(self._clock.next)
        self._set_due()

    def close(self) -> None:
        self._inbox.close()
        atexit.unregister(self.leave)

    def continue_in_child(self, parent: CaptureScheduler) -> None:
        if parent._following and self._clock.timed and parent._desk.current is None:
            self.follow()
        atexit.unregister(parent.leave)

    def take_back(self) -> None:
        """The step counter has gone back, so what followed from its old value is undone."""
        with self._exclusively() as allowed:
            if allowed:
                current = self._desk.current
                if isinstance(current, RunningCapture) and current.window:
                    current.give_way("the loop had not started")
                self._desk.allow_claims_again()
                self._plan_from(self._clock.next)

    def step_begins(self, step: int) -> None:
        if is_capturing_graph():  # no work is done in it, and a profiler's start or stop would abort it
            return
        with self._exclusively() as allowed:
            if not allowed:
                return
            desk = self._desk
            pending_calls.run_here(trains=True)
            if isinstance(desk.current, RunningCapture):
                desk.current.stop_before(step)
            self._pass_windows_before(step)
            if self._window and step >= self._window.first:
                self._start_window(self._window)
            if self._timed_step and step >= self._timed_step[0]:
                (first, length), self._timed_step = self._timed_step, desk.schedule.next_timed_step(step + 1)
                self._inbox.ask(AtStep.session_id(first), SCHEDULED, length, led=False)
            if self._inbox.waiting and self._clock.timed:
                requested = next_requested(self._inbox, desk, step)
                if requested:
                    self._start(*requested)
            current = desk.current
            if current:
                current.step_began(step)

    def step_ended(self, step: int) -> None:
        if is_capturing_graph():
            return
        with self._exclusively() as allowed:
            if not allowed:
                return
            self._note_trainer()
            current = self._desk.current
            if current:
                current.step_ended(step)

    def judge_speed(self, step: int) -> None:
        desk, speed, length = self._desk, self._speed, self._desk.schedule.on_slowdown
        if speed and length:
            self.judge_at = now() + BLOCK_SECONDS
            slowdown = speed.step_done(
                step, desk.turns, desk.current is not None, self._inbox.disturbed_until
            )
            # Ranks wait for each other, so one that is slow slows the leader too.
            if slowdown and current_rank() == desk.ranks.lowest:
                self._inbox.ask(f"slowdown-at-{step}", TRIGGERED, length, True, str(slowdown))
                self.due = -math.inf

    def phase_held_steps(self, name: str) -> None:
        if self._speed:
            self._speed.phase_held_steps(name)

    def _note_trainer(self) -> None:
        desk = self._desk
        first, desk.training_thread = desk.training_thread is None, threading.get_ident()
        if first and self._clock.timed:
            election.note_trainer(desk.spool, current_rank())

    def step_renumbered(self, step: int) -> None:
        current = self._desk.current
        if isinstance(current, RunningCapture):
            current.step_renumbered(step)

    def start_named(self, name: str) -> RunningCapture | None:
        desk = self._desk
        with self._exclusively() as allowed:
            if not allowed or current_rank() not in desk.ranks or (name, "budget") in self._explained:
                return None
            self._interrupt_requested("a block of the script's began its capture")
            obstacle = self._obstacle_now()
            if obstacle and (name, obstacle) in self._explained:
                return None  # a decorated function may be called a million times
            record = self._next_named(name)
            if obstacle:
                self._explained.add((name, obstacle))
                desk.refuse(record, "skipped", obstacle)
            elif desk.is_over_budget(record, explain=True):
                self._explained.add((name, "budget"))
            elif desk.claim(record) and (capture := self._new_capture(record, None, None)):
                self._start(capture, desk.options)
                if self._clock.next:
                    capture.step_began(self._clock.step if self._clock.open else self._clock.next)
                return capture
        return None

    def stop_named(self, capture: RunningCapture) -> None:
        if self._desk.current is not capture:
            return
        if capture.is_recording:
            capture.end_with_the_step(None)
        else:
            capture.finish_here()

    def settle(self) -> None:
        current = self._desk.current
        if isinstance(current, RunningCapture):
            current.end_with_the_step("the job ended")
        elif current:
            current.give_way("the job ended")
        pending_calls.run_here()
        if self._window and self._obstacle:
            self._skip(self._window, self._obstacle)
            self._advance(self._window.last + 1)
        if current:
            current.finished.wait(_EXPORT_SECONDS_AT_EXIT)

    def leave(self) -> None:
        """At exit: a capture that began now would be cut down inside the profiler."""
        self._inbox.close()
        self._guarded(self.settle)
        self._guarded(self._inbox.expire_all)
        self._guarded(self._report_devices)

    def _report_devices(self) -> None:
        self._visible.report(trains=self._desk.makes_steps)

    def _tick(self) -> None:
        """On the inbox's thread."""
        self._writer.follow_rank()
        self._report_devices()
        if self.paused and not self._desk.current:
            return
        self._witness.look()
        self._inbox.look()
        start_due(self._inbox, self._desk, lambda: at_exit(self.leave))
        pending_calls.knock()
        if self._desk.current or self._inbox.waiting or pending_calls.any_waiting():
            self.due = -math.inf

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
        desk = self._desk
        if desk.current or self._inbox.waiting or pending_calls.any_waiting() or not desk.training_thread:
            self.due = -math.inf
        else:
            starts = (self._window and self._window.first, self._timed_step and self._timed_step[0])
            self.due = min((step for step in starts if isinstance(step, int)), default=math.inf)

    def _plan_from(self, step: int) -> None:
        self._advance(step)
        self._timed_step = self._desk.schedule.next_timed_step(step)

    def _advance(self, step: int) -> None:
        self._window, self._obstacle = self._desk.schedule.next_window(step), None

    def _pass_windows_before(self, step: int) -> None:
        window = self._window
        if window is None or step <= window.last:
            return
        missed = f"the window was never reached: the loop went past it to step {step}"
        self._skip(window, self._obstacle or missed)
        for other in self._desk.schedule.promised():
            if window.last < other.first and other.last < step:
                self._skip(other, missed)
        self._advance(step)

    def _skip(self, window: Window, reason: str) -> None:
        record = new_record(window.session_id, SCHEDULED)
        if record.rank in self._desk.ranks:
            self._desk.refuse(record, "skipped", reason)

    def _start_window(self, window: Window) -> None:
        desk, record, late_because = self._desk, new_record(window.session_id, SCHEDULED), self._obstacle
        if record.rank not in desk.ranks:
            self._advance(window.last + 1)
            return
        if desk.is_over_budget(record, explain=window in desk.schedule.promised()):
            self._advance(window.last + 1)
            return
        self._interrupt_requested(f"the scheduled capture of {window} began")
        self._obstacle = self._obstacle_now()
        if not self._obstacle:  # otherwise the window's next step tries again
            self._advance(window.last + 1)
            if desk.claim(record) and (capture := self._new_capture(record, window, late_because)):
                self._start(capture, desk.options)

    def _interrupt_requested(self, reason: str) -> None:
        """A request can be made again. A window or a block has only its own moment."""
        current = self._desk.current
        if current and current.is_requested and find_profiler(self._desk.options.framework):
            current.give_way(reason)

    def _obstacle_now(self) -> str | None:
        framework = self._desk.options.framework
        if find_profiler(framework) is None:
            wanted = "JAX, PyTorch or TensorFlow" if framework == "auto" else framework
            return f"the process is not using {wanted}"
        return tracing.OURS_RUNNING if self._desk.current else tracing.obstacle()

    def _next_named(self, name: str) -> Capture:
        while True:
            count = self._counts[name] = self._counts.get(name, 0) + 1
            record = new_record(f"{path_key(name)}-{count}", PROGRAMMATIC)
            if not self._desk.is_claimed(record):
                return record

    def _new_capture(self, record: Capture, window: Window | None, late: str | None) -> RunningCapture | None:
        profiler = find_profiler(self._desk.options.framework)
        return RunningCapture(self._desk, record, profiler, window, late) if profiler else None

    def _start(self, capture: RunningCapture, options: ProfileOptions) -> None:
        at_exit(self.leave)
        capture.start(options)
