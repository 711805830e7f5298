"""One run of a profiler, kept clear of the script's own and of the threads that it may not be called on."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Callable, ClassVar

from mldiag.model.options import ProfileOptions
from mldiag.model.states import describe_error
from mldiag.probe import pending_calls
from mldiag.probe.capture.memory_budget import MemoryBudget
from mldiag.probe.devices import cuda
from mldiag.probe.profilers import FRAMEWORKS, script_profiler
from mldiag.probe.profilers.base import Profiler
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.threads import start_thread

THEIRS_RUNNING = "the script's own profiler was running"
THEIRS_STARTED = "the script started its own profiler"
OURS_RUNNING = "another capture had not finished"

_HANDOVER_SECONDS = 120.0  # a large trace takes long to write, and the script's start fails until it is
_OTHER_THREAD_SECONDS = 3.0
_this_thread = threading.local()


class CannotStartError(Exception):
    """Another profiler is running, or there is too little memory for one."""


def obstacle() -> str | None:
    """Why no framework's profiler can start now. On a GPU, even two different ones would collide."""
    if Tracing.active is not None:
        return OURS_RUNNING
    return THEIRS_RUNNING if any(driver.is_running() for driver in FRAMEWORKS.values()) else None


def set_tripwires() -> None:
    for driver in FRAMEWORKS.values():
        driver.set_tripwire()


class Tracing:
    """``give_way`` is called when the script starts its own profiler, and ``done`` after the export.

    ``cut_short`` is called with the reason, on another thread, when the profiler is about to be stopped for
    lack of memory. It must not wait.
    """

    active: ClassVar[Tracing | None] = None

    def __init__(
        self,
        profiler: Profiler,
        give_way: Callable[[str], None],
        cut_short: Callable[[str], None],
        done: Callable[[], None] = lambda: None,
    ) -> None:
        self.profiler, self._give_way, self._done = profiler, give_way, done
        self._cut_short = cut_short
        self._memory: MemoryBudget | None = None
        self.error: str | None = None
        self.halted, self.finished = threading.Event(), threading.Event()
        self._started = threading.Event()
        self._thread = 0
        self._recording = False
        self._not_halted = [True]
        self._errand: pending_calls.PendingCall | None = None

    def start(self, folder: str, options: ProfileOptions) -> None:
        self._thread = threading.get_ident()
        try:
            if self.profiler.name in FRAMEWORKS:
                self._take_the_profiler()
            memory = MemoryBudget(self.profiler, options)
            if shortage := memory.check_before_start():
                raise CannotStartError(shortage)
            # Started now, because an exiting interpreter starts no threads.
            start_thread(self._export)
            with script_profiler.ours():
                self.profiler.start(folder, options)
            self._memory, self._recording = memory, True
        except BaseException as error:
            refused = isinstance(error, CannotStartError)
            self.error = str(error) if refused else f"starting the profiler raised {describe_error(error)}"
            self._not_halted.clear()
            self._release()
            self.halted.set()
            raise
        finally:
            self._started.set()
        if self.profiler.bound_to_thread and self._thread != threading.main_thread().ident:
            _this_thread.farewell = _Farewell(self)

    def _take_the_profiler(self) -> None:
        if Tracing.active is not None:
            raise CannotStartError(OURS_RUNNING)
        Tracing.active, script_profiler.make_way = self, self._make_way
        set_tripwires()
        if any(driver.is_running() for driver in FRAMEWORKS.values()):  # asked last: no start can slip past
            raise CannotStartError(THEIRS_RUNNING)

    def is_full(self) -> str | None:
        """After each step: why the capture has no memory for another."""
        return self._memory.check_after_step() if self._memory and self._recording else None

    def step_began(self) -> None:
        if self._memory:
            self._memory.step_began()

    def begin_step(self, step: int) -> None:
        if self._recording and self._is_at_hand():
            self.profiler.begin_step(step)

    def end_step(self) -> None:
        if self._is_at_hand():
            self.profiler.end_step()

    def stop(self, patience: float = 0.0) -> None:
        """From any thread. ``halted`` and ``finished`` tell when it has happened."""
        if self._is_at_hand() and self._halt():
            return
        if self._errand is None and self._not_halted:
            self._errand = pending_calls.PendingCall(
                self._thread, self._halt, self.profiler.is_safe_point, patience
            )

    def wait(self, event: threading.Event, seconds: float) -> bool:
        for _ in range(int(seconds / 0.01)):
            if event.wait(0.01):
                break
            pending_calls.knock()
        return event.is_set()

    def _is_at_hand(self) -> bool:
        return not self.profiler.bound_to_thread or threading.get_ident() == self._thread

    def _halt(self) -> bool:
        try:
            self._not_halted.pop()
        except IndexError:
            return True
        self._recording, over = False, True
        try:
            shortage = self._memory.check_before_stop() if self._memory else None
            with script_profiler.ours():
                if shortage and self.profiler.discard():
                    self.error = shortage
                else:
                    over = self.profiler.halt()
        except Exception as error:
            self.error = f"stopping the profiler raised {describe_error(error)}"
            if raised_by_signal_handler(error):
                raise
        finally:
            if over:
                self.halted.set()
            else:
                self._not_halted.append(True)
        return over

    def _export(self) -> None:
        with contextlib.suppress(Exception):
            cuda.leave_graph_captures_alone()
            self._watch_memory()
        self.halted.wait()
        try:
            if self.error is None:
                with script_profiler.ours():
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
            shortage = memory.check_meanwhile() if self._recording else None
        if shortage and self._recording:
            self._cut_short(shortage)
            if self._errand:  # it was going to wait for the step's end
                self._errand.interrupt_from = 0.0
            self.stop()
            self.wait(self.halted, _HANDOVER_SECONDS)

    def _release(self) -> None:
        if Tracing.active is self:
            Tracing.active = script_profiler.make_way = None
        if self._started.is_set():
            with contextlib.suppress(Exception):
                self._done()
        self.finished.set()

    def _make_way(self) -> None:
        """On the thread of the script's that is about to start a profiler."""
        self._started.wait(_HANDOVER_SECONDS)
        if self.error is None:
            self._give_way(THEIRS_STARTED)
            self.stop()
            if self.wait(self.halted, _OTHER_THREAD_SECONDS):
                self.finished.wait(_HANDOVER_SECONDS)


class _Farewell:
    """Stops a profiler whose thread ends. Python frees a thread's locals on that very thread."""

    def __init__(self, tracing: Tracing) -> None:
        self._tracing, self._pid = tracing, os.getpid()

    def __del__(self) -> None:
        if os.getpid() == self._pid and not self._tracing.halted.is_set():
            self._tracing._give_way("the training thread ended")
            self._tracing.stop()


def _leave_in_child() -> None:
    """The profiler stays taken: its threads are gone, and its state is the parent's."""
    script_profiler.make_way = None
    if Tracing.active is not None and not Tracing.active.halted.is_set():
        Tracing.active.profiler.leave_in_child()


os.register_at_fork(after_in_child=_leave_in_child)
