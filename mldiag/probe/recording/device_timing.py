"""Waits for the accelerator on a background thread, so that the training loop does not, and times it."""

from __future__ import annotations

import functools
import time
from queue import SimpleQueue
from typing import Callable, NamedTuple

from mldiag.model.names import DETECTED_TIMING, DEVICE_STEP_TIME, TIMING
from mldiag.probe.devices import Fetch, cuda, xla
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.context import RecordingContext
from mldiag.probe.recording.spool import NO_STEP_TIME
from mldiag.probe.safety import at_exit
from mldiag.probe.threads import allocate_lock, start_thread

_MAX_WAITING = 10_000
_STALLED_SECONDS = 20.0
_FLUSH_SECONDS = 120.0


class DeviceWaiter:
    """Runs tasks in order on its own thread. ``submit`` never blocks, so a signal handler may call it."""

    def __init__(self, warn: Callable[[str, str], None]) -> None:
        self._warn, self._started = warn, allocate_lock()
        self._queue: SimpleQueue[tuple[object, Callable[[], None]]] = SimpleQueue()
        self._unfinished: set[object] = set()

    @property
    def idle(self) -> bool:
        return not self._unfinished

    def submit(self, task: Callable[[], None]) -> None:
        """Queues ``task``, which must not raise."""
        if len(self._unfinished) >= _MAX_WAITING:
            self._warn("backlog", "device values are dropped while thousands still wait to be computed")
            return
        ticket = object()
        self._unfinished.add(ticket)
        self._queue.put((ticket, task))
        if self._started.acquire(False):
            start_thread(self._work)
            at_exit(self.flush)

    def flush(self) -> None:
        """Waits for the queued tasks for as long as they make progress, within a limit."""
        xla.stop_waiting()
        began = progressed = time.monotonic()
        left = len(self._unfinished)
        while left:
            time.sleep(0.001)
            if len(self._unfinished) != left:
                left, progressed = len(self._unfinished), time.monotonic()
            elif time.monotonic() > min(progressed + _STALLED_SECONDS, began + _FLUSH_SECONDS):
                self._warn("unsettled", f"the device values of {left} calls were not computed in time")
                self.forget()
                return

    def forget(self) -> None:
        self._unfinished.clear()

    def _work(self) -> None:
        while True:
            ticket, task = self._queue.get()
            task()
            # Free it first: freeing a device array drops the GIL, which aborts a process that is exiting.
            del task
            self._unfinished.discard(ticket)


class TimedStep(NamedTuple):
    """The state of the step clock when a step's work was queued on the device."""

    step: int
    origin: tuple[int, float] | None
    paused: float
    resumed_at: float
    group: str


class DeviceTimer:
    """Measures the true step time: from the device finishing one step's work to it finishing the next."""

    def __init__(self, context: RecordingContext, waiter: DeviceWaiter | None) -> None:
        self.waiter = waiter or DeviceWaiter(context.warn)
        self.computed_at = 0.0  # when the device finished the last timed step
        self._context, self._clock = context, context.clock
        self._last: TimedStep | None = None
        self._timed_by_value: object = None  # the last step that a recorded value times, and its origin

    def continue_in_child(self) -> None:
        self.waiter.forget()
        self.waiter, self._last, self.computed_at = DeviceWaiter(self._context.warn), None, 0.0

    def next_unfinished_step(self) -> int:
        """Returns the first step that the device has not finished. The host may be many steps ahead."""
        clock, last = self._clock, self._last
        if self.waiter.idle or clock.origin is None:
            return clock.next
        return min(clock.next, (last.step if last and last.origin == clock.origin else clock.origin[0]) + 1)

    def expect_value(self) -> TimedStep:
        """Notes that a recorded device value will time the current step."""
        timed = self._current_step()
        self._timed_by_value = timed[:2]
        return timed

    def time_queued_work(self) -> None:
        """Times the current step by a CUDA event, unless a recorded value already times it."""
        timed = self._current_step()
        if timed[:2] != self._timed_by_value and (wait := cuda.mark_progress()):
            self.waiter.submit(functools.partial(self._context.guarded, self.write_step_time, timed, wait))

    def time_by(self, wait: Fetch) -> None:
        """Times the current step by a wait for one of its results."""
        self.waiter.submit(functools.partial(self._time_result, self._current_step(), wait))

    def _time_result(self, timed: TimedStep, wait: Fetch) -> None:
        try:
            wait()
        except Exception:  # it was donated, or its computation failed, which the job learns by itself
            return
        self._context.guarded(self.write_step_time, timed)

    def write_step_time(self, timed: TimedStep, wait: Fetch | None = None) -> None:
        """Writes the time of a step that the device has just finished, or will have after ``wait``."""
        if wait:
            wait()
        at = now()
        if (seconds := self._measure(timed, at)) is not None:
            fields = (timed.step, at, NO_STEP_TIME, seconds)
            self._context.writer.row(timed.group, (DEVICE_STEP_TIME,), fields)

    def _current_step(self) -> TimedStep:
        clock = self._clock
        group = TIMING if clock.has_own_loop else DETECTED_TIMING
        return TimedStep(clock.step, clock.origin, clock.paused, clock.resumed_at, group)

    def _measure(self, timed: TimedStep, at: float) -> float | None:
        if timed.origin is None:
            return None
        if self._last is not None and self._last.origin == timed.origin:
            step, since, paused = self._last.step, self.computed_at, timed.paused - self._last.paused
            if timed.step <= step:
                return None
        else:
            (step, since), paused = timed.origin, timed.paused
        self._last, self.computed_at = timed, at
        # A pause of the host costs the device nothing while it still has earlier steps to run.
        seconds = at - since - max(0.0, min(paused, timed.resumed_at - since))
        return seconds / (timed.step - step) if timed.step > step and seconds > 0 else None
