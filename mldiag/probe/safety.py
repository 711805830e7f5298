"""Keeps the probe from changing the job's output, exceptions, signals and exit."""

from __future__ import annotations

import atexit
import os
import sys

# Not ``signal``: its wrappers are a hundred times slower, and swallow a handler's ValueError.
import _signal  # type: ignore[import-not-found]  # isort: skip

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from types import FrameType
    from typing import Callable, Iterator

_SIGNALS = tuple(_signal.valid_signals())


class suppress:
    """Does what ``contextlib.suppress`` does, for the files that an interpreter imports as it starts."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, self._kinds)


def say(*lines: str, on_new_line: bool = False) -> None:
    """Prints lines to standard error's descriptor. ``sys.stderr`` is not reentrant, and may be replaced."""
    text = "\n" * on_new_line + "".join(f"mldiag: {line}\n" for line in lines)
    if sys.__stderr__ is not None:  # if it was closed, its number may be some file's by now
        with suppress(OSError):
            os.write(2, text.encode(errors="backslashreplace"))


def raised_by_signal_handler(error: BaseException) -> bool:
    """Whether one of the job's signal handlers raised ``error``, which the probe must then not swallow."""
    entry, frames = error.__traceback__, []
    while entry is not None:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    if len(frames) < 2:
        return False
    handlers = [getattr(getattr(h, "func", h), "__code__", None) for h in map(_signal.getsignal, _SIGNALS)]
    return any(
        called.f_code in handlers or _has_argument(called, interrupted)
        for interrupted, called in zip(frames, frames[1:])
    )


def _has_argument(called: FrameType, frame: FrameType) -> bool:
    """Recognizes a handler that has uninstalled itself by its argument, the frame that it interrupted."""
    held = called.f_locals.values()
    return any(item is frame for value in held for item in (value[:3] if type(value) is tuple else (value,)))


def at_exit(action: Callable[[], None]) -> None:
    """Runs ``action`` before the exit hooks registered so far, such as a framework's. It may run twice."""
    atexit.unregister(action)
    atexit.register(action)
    # A forked multiprocessing worker leaves through os._exit, and runs only these.
    workers = sys.modules.get("multiprocessing.util")
    if workers and sys.modules["multiprocessing.process"].parent_process():
        workers.Finalize(None, action, exitpriority=100)


class signals_deferred:
    """Blocks signals during brief work that a handler which records would otherwise restart without end."""

    def __enter__(self) -> None:
        # A generator unblocks them as it is freed, even if a handler's exception cuts ``__exit__`` short.
        self._blocking = _block_signals()
        next(self._blocking)

    def __exit__(self, *_: object) -> None:
        next(self._blocking, None)


def _block_signals() -> Iterator[None]:
    before = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
        yield
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, before)


def hide_frame(error: BaseException) -> None:
    """Drops the calling wrapper from the traceback. Call it before a bare ``raise``; it works from 3.11."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next
