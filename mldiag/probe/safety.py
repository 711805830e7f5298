"""What keeps mldiag's own trouble away from the job, and the job's away from mldiag."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Iterator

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
    entry = error.__traceback__
    called = set()
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
        called.add(entry.tb_frame.f_code)
    if not called:
        return False
    handlers = map(_signal.getsignal, _SIGNALS)
    return any(getattr(getattr(each, "func", each), "__code__", None) in called for each in handlers)


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """For work of a millisecond that a handler which records would start again, without end."""
    before = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
        yield
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, before)
