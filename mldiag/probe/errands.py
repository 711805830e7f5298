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

_waiting: list[Errand] = []
_knocked: list[bool] = []
_callbacks: dict[bool, Any] = {}  # C keeps only their addresses


class Errand:
    """``action`` returns whether it is done, and raises nothing of its own."""

    def __init__(
        self, thread: int, action: Callable[[], bool], is_safe_point: Callable[[Any], bool], patience: float
    ) -> None:
        self.thread, self.action, self.is_safe_point = thread, action, is_safe_point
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


def run_here(interrupted: Any = None) -> None:
    """``interrupted`` is the job's frame, if this thread is not between two steps."""
    for errand in list(_waiting):
        ready = errand.thread == threading.get_ident() and (
            not interrupted or errand.is_safe_point(interrupted)
        )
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
    compiler = sys.modules.get("torch._dynamo.decorators")
    if bool(compiler) not in _callbacks:
        # Arriving inside a compiled function, the callback would be compiled too.
        answer = compiler.disable(_answer) if compiler else _answer
        _callbacks[bool(compiler)] = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(answer)
    _knocked.append(True)
    if ctypes.pythonapi.Py_AddPendingCall(_callbacks[bool(compiler)], None):
        _knocked.clear()


def _answer(_argument: object) -> int:
    try:
        frame = sys._getframe(1)
        if (
            frame.f_globals.get("__name__") == "torch._dynamo.eval_frame"
            and frame.f_locals.get("fn") is _answer
        ):
            frame = frame.f_back  # type: ignore[assignment]
        if frame is not None and not _is_in_machinery(frame):
            run_here(frame)
    except ValueError:  # no Python code is running
        pass
    except KeyboardInterrupt:  # nothing can be raised from here, so it is delivered again
        sys.modules["_thread"].interrupt_main()
    finally:
        _knocked.clear()
    return 0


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
