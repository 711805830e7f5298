"""Lets mldiag's capture stop before the script starts a profiler of its own.

With ours still running, JAX and TensorFlow would raise in the script, and PyTorch would crash.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, Iterator

make_way: Callable[[], None] | None = None  # set while a capture has a framework's profiler
_this_thread = threading.local()


@contextlib.contextmanager
def ours() -> Iterator[None]:
    before, _this_thread.ours = is_ours(), True
    try:
        yield
    finally:
        _this_thread.ours = before


def is_ours() -> bool:
    return bool(getattr(_this_thread, "ours", False))


def trip() -> None:
    action = make_way
    if action is not None and not is_ours():
        action()


def put_on_lock(owner: Any, attribute: str) -> None:
    """For a profiler whose every start takes that lock first."""
    lock = getattr(owner, attribute, None)
    if lock is not None and not isinstance(lock, _TrippingLock):
        setattr(owner, attribute, _TrippingLock(lock))


class _TrippingLock:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __enter__(self) -> None:
        trip()
        self._real.acquire()

    def __exit__(self, *_: object) -> None:
        self._real.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
