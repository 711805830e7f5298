"""Runs a profiler once: on a thread that may call it, within its memory, and never beside the script's."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Callable, ClassVar

from mldiag.model.profile_options import ProfileOptions
from mldiag.model.states import describe_error
from mldiag.probe import pending_calls
from mldiag.probe.capture.memory_budget import MemoryBudget
from mldiag.probe.devices import cuda
from mldiag.probe.profilers import PROFILERS, script_profiler
from mldiag.probe.profilers.base import Profiler
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.threads import allocate_lock, start_thread

SCRIPT_PROFILER_RUNNING = "the script's own profiler was running"
SCRIPT_PROFILER_STARTED = "the script started its own profiler"
CAPTURE_RUNNING = "another capture had not finished"

_HANDOVER_SECONDS = 120.0  # a large trace takes long to write, and the script's start fails until it is
_OTHER_THREAD_SECONDS = 3.0


class CannotStartError(Exception):
    """Another profiler is running, or there is too little memory for one."""


def why_blocked() -> str | None:
    """Returns why no framework's profiler can start now. On a GPU, even two different ones would collide."""
    if ProfilerSession.active is not None:
        return CAPTURE_RUNNING
    return SCRIPT_PROFILER_RUNNING if any(driver.is_running() for driver in PROFILERS.values()) else None


def watch_script_profilers() -> None:
    for driver in PROFILERS.values():
        driver.watch_script_profiler()


class ProfilerSession:
    """One recording by a profiler, with a thread that watches its memory and then exports the trace.

    ``stop_capture`` is called when the capture has to end, as when the script starts its own profiler.
    ``cut_short`` is called on another thread before a stop for lack of memory, and must not wait. Both get
    the reason. ``done`` is called after the export.
    """

    active: ClassVar[ProfilerSession | None] = None

    def __init__(
        self,
        profiler: Profiler,
        stop_capture: Callable[[str], None],
        cut_short: Callable[[str], None],
        done: Callable[[], None] = lambda: None,
    ) -> None:
        self.profiler, self._stop_capture, self._done = profiler, stop_capture, done
        self._cut_short = cut_short
        self._memory: MemoryBudget | None = None
        self.error: str | None = None
        self.halted, self.finished = threading.Event(), threading.Event()
        self._started = threading.Event()
        self._thread = 0
        self._recording = False
        self._halting = allocate_lock()  # held from the moment that a thread begins to halt the profiler
        self._pending_halt: pending_calls.PendingCall | None = None

    def start(self, folder: str, options: ProfileOptions) -> None:
        self._thread = threading.get_ident()
        try:
            if self.profiler.name in PROFILERS:
                self._acquire_profiler()
            memory = MemoryBudget(self.profiler, options)
            if shortage := memory.check_before_start():
                raise CannotStartError(shortage)
            # Started now, because an exiting interpreter starts no threads.
            start_thread(self._export)
            with script_profiler.mldiag_call():
                self.profiler.start(folder, options)
            self._memory, self._recording = memory, True
        except BaseException as error:
            refused = isinstance(error, CannotStartError)
            self.error = str(error) if refused else f"starting the profiler raised {describe_error(error)}"
            self._halting.acquire(False)
            self._release()
            self.halted.set()
            raise
        finally:
            self._started.set()
        if self.profiler.bound_to_thread and self._thread != threading.main_thread().ident:
            pending_calls.AtThreadExit(self._thread_ends)

    def _acquire_profiler(self) -> None:
        if ProfilerSession.active is not None:
            raise CannotStartError(CAPTURE_RUNNING)
        ProfilerSession.active, script_profiler.on_script_start = self, self._stop_for_script
        watch_script_profilers()
        if any(driver.is_running() for driver in PROFILERS.values()):  # last, so no start is missed
            raise CannotStartError(SCRIPT_PROFILER_RUNNING)

    def is_full(self) -> str | None:
        """Returns why the capture has no memory for another step, or None."""
        return self._memory.check_after_step() if self._memory and self._recording else None

    def begin_step(self, step: int, mark: bool) -> None:
        """Notes a step, and marks it in the trace unless the script does that itself."""
        if self._memory:
            self._memory.step_began()
        if mark and self._recording and self._may_call_here():
            self.profiler.begin_step(step)

    def end_step(self) -> None:
        if self._may_call_here():
            self.profiler.end_step()

    def stop(self, delay: float = 0.0) -> None:
        """Stops the profiler, from any thread. ``halted`` and ``finished`` are set once that has happened."""
        if self._may_call_here() and self._halt():
            return
        if self._pending_halt is None and not self._halting.locked():
            is_safe = self.profiler.is_safe_point
            self._pending_halt = pending_calls.PendingCall(self._thread, self._halt, is_safe, delay)

    def _thread_ends(self) -> None:
        if not self.halted.is_set():
            self._stop_capture("the training thread ended")
            self.stop()

    def _may_call_here(self) -> bool:
        return not self.profiler.bound_to_thread or threading.get_ident() == self._thread

    def _halt(self) -> bool:
        if not self._halting.acquire(False):
            return True
        self._recording, is_halted = False, True
        try:
            shortage = self._memory.check_before_stop() if self._memory else None
            with script_profiler.mldiag_call():
                if shortage and self.profiler.discard():
                    self.error = shortage
                else:
                    is_halted = self.profiler.halt()
        except Exception as error:
            self.error = f"stopping the profiler raised {describe_error(error)}"
            if raised_by_signal_handler(error):
                raise
        finally:
            if is_halted:
                self.halted.set()
            else:
                self._halting.release()
        return is_halted

    def _export(self) -> None:
        with contextlib.suppress(Exception):
            cuda.allow_waits_during_graph_capture()
            self._watch_memory()
        self.halted.wait()
        try:
            if self.error is None:
                with script_profiler.mldiag_call():
                    self.profiler.export()
            if self._memory:
                self._memory.finished()
        except Exception as error:
            self.error = f"stopping the profiler raised {describe_error(error)}"
        self._release()

    def _watch_memory(self) -> None:
        self._started.wait()
        memory, shortage = self._memory, None
        if memory:
            memory.measure_from_now()  # here, so that the steps are counted from the profiler's very start
        while memory and not shortage and not self.halted.wait(memory.seconds_to_next_check()):
            shortage = memory.check_while_recording() if self._recording else None
        if shortage and self._recording:
            self._cut_short(shortage)
            if self._pending_halt:  # it was going to wait for the step's end
                self._pending_halt.interrupt_from = 0.0
            self.stop()
            pending_calls.wait_for(self.halted, _HANDOVER_SECONDS)

    def _release(self) -> None:
        if ProfilerSession.active is self:
            ProfilerSession.active = script_profiler.on_script_start = None
        if self._started.is_set():
            with contextlib.suppress(Exception):
                self._done()
        self.finished.set()

    def _stop_for_script(self) -> None:
        """Stops the capture, on the thread where the script is about to start its own profiler."""
        self._started.wait(_HANDOVER_SECONDS)
        if self.error is None:
            self._stop_capture(SCRIPT_PROFILER_STARTED)
            self.stop()
            if pending_calls.wait_for(self.halted, _OTHER_THREAD_SECONDS):
                self.finished.wait(_HANDOVER_SECONDS)


def _leave_in_child() -> None:
    """Keeps a fork from using the profiler, whose threads are gone and whose state is the parent's."""
    script_profiler.on_script_start = None
    if ProfilerSession.active is not None and not ProfilerSession.active.halted.is_set():
        ProfilerSession.active.profiler.leave_in_child()


os.register_at_fork(after_in_child=_leave_in_child)
