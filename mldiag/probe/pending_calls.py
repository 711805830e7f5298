"""Work that has to be done by one particular thread of the job, such as stopping PyTorch's profiler.

A thread runs its errands between two steps. The main thread can also be made to run them between two
bytecodes, as it does a signal's handler, but without a signal that could cut a system call short.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any, Callable

from mldiag.probe.imports import imported
from mldiag.probe.safety import raised_by_signal_handler

_waiting: list[PendingCall] = []
_knocked: list[bool] = []
_answerers: dict[bool, Any] = {}  # C keeps only their addresses


class PendingCall:
    """``action`` returns whether it is done, and raises nothing of its own."""

    def __init__(
        self,
        thread: int,
        action: Callable[[], bool],
        is_safe_point: Callable[[Any], bool],
        patience: float,
        for_any_trainer: bool = False,
    ) -> None:
        self.thread, self.action, self.is_safe_point = thread, action, is_safe_point
        self.for_any_trainer = for_any_trainer  # whichever thread begins a step may take it
        self.interrupt_from = time.monotonic() + patience  # until then it waits for a step to end
        _waiting.append(self)

    def take(self) -> bool:
        """True for one caller alone, who then runs it or drops it."""
        try:
            _waiting.remove(self)
        except ValueError:
            return False
        return True


def any_waiting() -> bool:
    return bool(_waiting)


def run_here(interrupted: Any = None, trains: bool = False) -> None:
    """``interrupted`` is the job's frame, if this thread is not between two steps."""
    for errand in list(_waiting):
        mine = errand.thread == threading.get_ident() or (trains and errand.for_any_trainer)
        ready = mine and (not interrupted or errand.is_safe_point(interrupted))
        if ready and errand.take() and not errand.action():
            _waiting.append(errand)


def knock() -> None:
    """Asks the main thread to run those that have waited long enough. Call again until they have run."""
    main, moment = threading.main_thread().ident, time.monotonic()
    if _knocked or not any(e.thread == main and e.interrupt_from <= moment for e in list(_waiting)):
        return
    ctypes = sys.modules.get("ctypes")  # PyTorch has imported it
    if ctypes is None:
        return
    compiler = imported("torch._dynamo")
    if bool(compiler) not in _answerers:
        # Arriving inside a compiled function, ours would be compiled too.
        answer = compiler.disable(_answer) if compiler else _answer
        _answerers[bool(compiler)] = type("Answerer", (), {"__bool__": staticmethod(answer)})()
    _knocked.append(True)
    # Not a ctypes callback, which would swallow what a signal handler of the job's raises meanwhile.
    api = ctypes.pythonapi
    if api["Py_AddPendingCall"](api["PyObject_IsTrue"], ctypes.py_object(_answerers[bool(compiler)])):
        _knocked.clear()


def _answer() -> bool:
    """False is C's zero, for success."""
    try:
        frame = sys._getframe().f_back
        if frame and frame.f_code.co_name == "_fn" and frame.f_locals.get("fn") is _answer:  # the compiler's
            frame = frame.f_back
        if frame and not _is_in_machinery(frame):
            run_here(frame)
    except Exception as error:
        if raised_by_signal_handler(error):
            raise
    finally:
        _knocked.clear()
    return False


def _is_in_machinery(frame: Any) -> bool:
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(("importlib._", "_frozen_", "mldiag.probe.")):
            return True
        frame = frame.f_back
    return False


def _forget() -> None:
    _waiting.clear()
    _knocked.clear()


os.register_at_fork(after_in_child=_forget)
