"""Runs a call on one particular thread of the job, at the request of another thread.

Why it is needed: PyTorch's profiler records only the thread that starts it, and that thread has to stop it.
But the decision is often made on one of mldiag's threads, when a request arrives, a duration is over or
memory runs short. The training thread may make no further step, or may not have steps at all.

How it works: the requesting thread queues a ``PendingCall``, which then runs in one of two ways.

1. Between two steps, the scheduler calls ``run_here`` on the training thread. This is the usual way.
2. If no step comes within the call's delay and its thread is the main one, ``interrupt_main_thread`` uses
   CPython's ``Py_AddPendingCall``. The interpreter then runs the call between two bytecodes, as it would a
   signal handler. No signal is sent, so none of the job's system calls is cut short.

A thread that is stuck in native code runs nothing, so every wait here has a time limit.

What keeps it safe:

- A call is taken off the queue in one atomic operation, so it runs or is cancelled, and never both. There is
  no lock that the interrupted code could be holding.
- An interruption does nothing inside an import, inside the probe, or where the call's ``is_safe_point``
  objects. The call stays queued for the next attempt.
- At most one interruption is outstanding, and it is hidden from ``torch.compile``.
- An error in a call never reaches the job, but one that the job's own signal handler raises meanwhile does.
- A forked child starts with an empty queue.
"""

from __future__ import annotations

import os
import sys
import threading
from time import monotonic
from typing import Any, Callable

from mldiag.probe.imports import imported
from mldiag.probe.safety import raised_by_signal_handler

_queue: list[PendingCall] = []
_outstanding: list[bool] = []  # not empty from the request for an interruption until it is over
_callbacks: dict[bool, Any] = {}  # kept alive here, because C holds only their addresses
_this_thread = threading.local()


class PendingCall:
    """Queues ``action`` for ``thread``. The action returns False if it has to be tried again later.

    After ``delay`` seconds the main thread may be interrupted for it, in a frame that ``is_safe_point``
    accepts. With ``any_trainer``, whichever thread begins a step may run it.
    """

    def __init__(
        self,
        thread: int,
        action: Callable[[], bool],
        is_safe_point: Callable[[Any], bool],
        delay: float,
        any_trainer: bool = False,
    ) -> None:
        self.thread, self.action, self.is_safe_point = thread, action, is_safe_point
        self.any_trainer, self.interrupt_from = any_trainer, monotonic() + delay
        _queue.append(self)

    def take(self) -> bool:
        """Takes the call off the queue. Returns True to one caller only, which then runs it or drops it."""
        try:
            _queue.remove(self)
        except ValueError:
            return False
        return True

    def wait_or_cancel(self, done: threading.Event, give_up: threading.Event, seconds: float) -> bool:
        """Waits for either event. Returns True if the call had not begun by then, and so never will."""
        deadline = monotonic() + seconds
        while not done.wait(0.005) and not give_up.is_set() and monotonic() < deadline:
            interrupt_main_thread()
        return self.take()


def any_queued() -> bool:
    return bool(_queue)


def run_here(interrupted: Any = None, trains: bool = False) -> None:
    """Runs this thread's calls. ``interrupted`` is the job's frame, unless the thread is between steps."""
    for call in list(_queue):
        is_mine = call.thread == threading.get_ident() or (trains and call.any_trainer)
        ready = is_mine and (not interrupted or call.is_safe_point(interrupted))
        if ready and call.take() and not call.action():
            _queue.append(call)


def run_here_until(event: threading.Event, seconds: float) -> None:
    """Waits for another thread, which may need this one to run a call before it can set ``event``."""
    deadline = monotonic() + seconds
    while not event.wait(0.005) and monotonic() < deadline:
        run_here()


def wait_for(event: threading.Event, seconds: float) -> bool:
    """Waits for an event that depends on a queued call, and returns whether it was set."""
    for _ in range(int(seconds / 0.01)):
        if event.wait(0.01):
            break
        interrupt_main_thread()
    return event.is_set()


def interrupt_main_thread() -> None:
    """Asks the main thread to run the calls whose delay is over. Call it repeatedly until they have run."""
    main, moment = threading.main_thread().ident, monotonic()
    is_due = any(call.thread == main and call.interrupt_from <= moment for call in list(_queue))
    ctypes = sys.modules.get("ctypes")  # PyTorch has imported it
    if _outstanding or not is_due or ctypes is None:
        return
    compiler = imported("torch._dynamo")
    if bool(compiler) not in _callbacks:
        # If the interruption arrived inside a compiled function, the callback would be compiled too.
        callback = compiler.disable(_on_interrupt) if compiler else _on_interrupt
        _callbacks[bool(compiler)] = type("Callback", (), {"__bool__": staticmethod(callback)})()
    _outstanding.append(True)
    # C calls PyObject_IsTrue on the object, which runs its __bool__. A ctypes callback would be simpler, but
    # would swallow an exception that one of the job's signal handlers raises meanwhile.
    api = ctypes.pythonapi
    if api["Py_AddPendingCall"](api["PyObject_IsTrue"], ctypes.py_object(_callbacks[bool(compiler)])):
        _outstanding.clear()


def _on_interrupt() -> bool:
    """Runs on the main thread. It returns False, which C reads as zero, for success."""
    try:
        frame = sys._getframe().f_back
        if frame and frame.f_code.co_name == "_fn" and frame.f_locals.get("fn") is _on_interrupt:
            frame = frame.f_back  # past the wrapper that ``compiler.disable`` added
        if frame and not _is_in_import_or_probe(frame):
            run_here(frame)
    except Exception as error:
        if raised_by_signal_handler(error):
            raise
    finally:
        _outstanding.clear()
    return False


def _is_in_import_or_probe(frame: Any) -> bool:
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(("importlib._", "_frozen_", "mldiag.probe.")):
            return True
        frame = frame.f_back
    return False


class AtThreadExit:
    """Calls ``action`` on this thread as it ends, which is its last chance, or when a newer one replaces it.

    This works because Python frees a thread's local variables on that very thread.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._action, self._pid = action, os.getpid()
        _this_thread.at_exit = self

    def __del__(self) -> None:
        if os.getpid() == self._pid:
            self._action()


os.register_at_fork(after_in_child=_queue.clear)
os.register_at_fork(after_in_child=_outstanding.clear)
