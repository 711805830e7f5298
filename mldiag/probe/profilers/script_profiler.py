"""Lets mldiag's capture stop before the script starts a profiler of its own.

If the capture were still running, JAX and TensorFlow would raise in the script, and PyTorch would crash.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, Iterator

on_script_start: Callable[[], None] | None = None  # set while a capture has a framework's profiler
_this_thread = threading.local()


@contextlib.contextmanager
def mldiag_call() -> Iterator[None]:
    """Marks the profiler calls in this block as mldiag's, and not the script's."""
    before, _this_thread.is_mldiag = is_mldiag_call(), True
    try:
        yield
    finally:
        _this_thread.is_mldiag = before


def is_mldiag_call() -> bool:
    return bool(getattr(_this_thread, "is_mldiag", False))


def script_is_starting() -> None:
    action = on_script_start
    if action is not None and not is_mldiag_call():
        action()


def watch_lock(owner: Any, attribute: str) -> None:
    """Watches a profiler that takes the lock ``owner.attribute`` each time it starts."""
    lock = getattr(owner, attribute, None)
    if lock is not None and not isinstance(lock, _WatchedLock):
        setattr(owner, attribute, _WatchedLock(lock))


class _WatchedLock:
    """Wraps a profiler's lock, and calls ``script_is_starting`` before it is taken."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __enter__(self) -> None:
        script_is_starting()
        self._real.acquire()

    def __exit__(self, *_: object) -> None:
        self._real.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
