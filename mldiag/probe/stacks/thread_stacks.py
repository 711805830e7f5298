"""Reads the stacks of the job's Python threads. No profiler can safely show a thread that hangs."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from types import CodeType, FrameType
from typing import Any, Callable, NamedTuple, TypeVar

from mldiag.probe import threads

_MAX_CALLS = 200
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep

Result = TypeVar("Result")


class ThreadStack(NamedTuple):
    """The calls that one thread is in."""

    ident: int
    name: str
    calls: list[tuple[CodeType, int]]  # with the line, outermost first


class _CollectionPause:
    """Keeps Python 3.11 from collecting garbage while the frames of another thread are read.

    There, making a frame's object may start a collection, which can deadlock. It can also let that thread
    run on and free the frame, which is then read all the same.
    """

    def __init__(self) -> None:
        self._lock, self._has_paused = threads.allocate_lock(), False

    def call(self, read: Callable[..., Result], *arguments: Any) -> Result:
        if sys.version_info[:2] != (3, 11):
            return read(*arguments)
        with self._lock:
            self._has_paused = gc.isenabled()
            gc.disable()
            try:
                return read(*arguments)
            finally:
                self._resume()

    def continue_in_child(self) -> None:
        self._lock = threads.allocate_lock()
        self._resume()

    def _resume(self) -> None:
        if self._has_paused:
            gc.enable()
        self._has_paused = False


_pause = _CollectionPause()
os.register_at_fork(after_in_child=_pause.continue_in_child)


def current_frames() -> dict[int, FrameType]:
    """Returns each thread's innermost frame. Only ``calls_of`` may follow one to its callers."""
    return _pause.call(sys._current_frames)


def calls_of(innermost: FrameType) -> list[tuple[CodeType, int]]:
    """Returns the calls of another thread with their lines, the outermost first."""
    return _pause.call(_walk, innermost)


def _walk(frame: FrameType | None) -> list[tuple[CodeType, int]]:
    calls = []
    while frame is not None:
        calls.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return calls[::-1]


def job_threads() -> list[ThreadStack]:
    """Returns the stacks of all threads but mldiag's own, with the main thread first."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    found = []
    for ident, innermost in current_frames().items():
        calls = [] if ident in threads.probe_threads else calls_of(innermost)
        if calls and not calls[0][0].co_filename.startswith(_PACKAGE):
            found.append(ThreadStack(ident, names.get(ident, f"thread {ident}"), calls))
    return sorted(found, key=lambda thread: thread.name != "MainThread")


def describe_stacks(when: str) -> str:
    """Formats the job's stacks as text, without source lines or values, which could hold secrets."""
    script = os.path.basename(next(iter(getattr(sys, "argv", ())), ""))
    lines = [f"Process {os.getpid()} ({script}), {when}, {time.strftime('%H:%M:%S UTC', time.gmtime())}"]
    for thread in job_threads():
        lines += ["", f"Thread {thread.name} (most recent call last):"]
        if len(thread.calls) > _MAX_CALLS:
            lines.append(f"  [{len(thread.calls) - _MAX_CALLS} outer calls]")
        lines += [
            f'  File "{c.co_filename}", line {n}, in {c.co_name}' for c, n in thread.calls[-_MAX_CALLS:]
        ]
    return "\n".join(lines) + "\n\n"
