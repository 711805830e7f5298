"""Reads the stacks of the job's Python threads. No profiler can safely show a thread that hangs."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from types import CodeType, FrameType
from typing import NamedTuple

from mldiag.probe import threads

_MAX_CALLS = 200
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


class ThreadStack(NamedTuple):
    """The calls that one thread is in."""

    ident: int
    name: str
    calls: list[tuple[CodeType, int]]  # with the line, outermost first


def current_frames() -> dict[int, FrameType]:
    """Returns each thread's frame. On Python 3.11, a garbage collection meanwhile could deadlock."""
    pauses = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if pauses:
        gc.disable()
    try:
        return sys._current_frames()
    finally:
        if pauses:
            gc.enable()


def job_threads() -> list[ThreadStack]:
    """Returns the stacks of all threads but mldiag's own, with the main thread first."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    found = []
    for ident, innermost in current_frames().items():
        calls = []
        frame: FrameType | None = innermost
        while frame is not None and ident not in threads.probe_threads:
            calls.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        if calls and not calls[-1][0].co_filename.startswith(_PACKAGE):
            found.append(ThreadStack(ident, names.get(ident, f"thread {ident}"), calls[::-1]))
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
