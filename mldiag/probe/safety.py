"""What keeps mldiag's own trouble away from the job, and the job's away from mldiag."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from types import FrameType
from typing import Callable, Iterator

# Not ``signal``: its wrappers are a hundred times slower, and swallow a handler's ValueError.
import _signal  # type: ignore[import-not-found]  # isort: skip

_SIGNALS = tuple(_signal.valid_signals())


def say(*lines: str, on_new_line: bool = False) -> None:
    """Writes to the descriptor: ``sys.stderr`` is not reentrant, and may have been replaced."""
    text = "\n" * on_new_line + "".join(f"mldiag: {line}\n" for line in lines)
    if sys.__stderr__ is not None:  # if it was closed, its number may be some file's by now
        with contextlib.suppress(OSError):
            os.write(2, text.encode(errors="backslashreplace"))


def raised_by_signal_handler(error: BaseException) -> bool:
    """A handler of the job's can raise in the middle of our code. That exception is not ours to catch."""
    entry, frames = error.__traceback__, []
    while entry is not None:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    if len(frames) < 2:
        return False
    handlers = [getattr(getattr(h, "func", h), "__code__", None) for h in map(_signal.getsignal, _SIGNALS)]
    return any(
        called.f_code in handlers or _was_handed(called, interrupted)
        for interrupted, called in zip(frames, frames[1:])
    )


def _was_handed(called: FrameType, frame: FrameType) -> bool:
    """A handler that has replaced itself is still known by its argument: the frame that it interrupted."""
    held = called.f_locals.values()
    return any(item is frame for value in held for item in (value[:3] if type(value) is tuple else (value,)))


def at_exit(action: Callable[[], None]) -> None:
    """Runs before the hooks registered so far, such as a framework's. ``action`` may be called twice."""
    atexit.unregister(action)
    atexit.register(action)
    # A forked multiprocessing worker leaves through os._exit, and runs only these.
    workers = sys.modules.get("multiprocessing.util")
    if workers and sys.modules["multiprocessing.process"].parent_process():
        workers.Finalize(None, action, exitpriority=100)


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """For work of a millisecond that a handler which records would start again, without end."""
    before = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
        yield
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, before)
