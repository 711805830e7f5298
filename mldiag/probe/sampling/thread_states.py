"""Asks Linux whether a thread runs or sleeps, which its Python stack does not show."""

from __future__ import annotations

import os
import sys
import time

_MOST_THREADS = 64
_SECONDS_BETWEEN_SEARCHES = 10.0
_CPU_CLOCK_OF_A_THREAD = 6  # Linux makes a clock's id from this and the thread's


def is_asleep(thread: int) -> bool | None:
    """Takes a native thread id of this process. Returns None where the system does not tell."""
    state = _name_and_state(_read(thread))[1]
    return state != b"R" if state else None


def cpu_seconds(thread: int) -> float | None:
    """Returns the CPU time of a thread. Unlike ``pthread_getcpuclockid``, it is safe if that has ended."""
    try:
        return time.clock_gettime(~thread << 3 | _CPU_CLOCK_OF_A_THREAD) if sys.platform == "linux" else None
    except OSError:
        return None


class ThreadPool:
    """The native threads whose names begin alike."""

    def __init__(self, name: bytes) -> None:
        self._name, self._search_at = name, 0.0
        self._threads: list[int] = []

    def is_asleep(self, caller: int) -> bool:
        """Whether all of them sleep, and so does the thread that has called them."""
        ctypes = sys.modules.get("ctypes")  # TensorFlow has imported it
        if time.monotonic() > self._search_at and os.path.isdir("/proc/self/task"):
            self._search_at = time.monotonic() + _SECONDS_BETWEEN_SEARCHES
            threads = map(int, os.listdir("/proc/self/task"))
            self._threads = [
                each for each in threads if _name_and_state(_read(each))[0].startswith(self._name)
            ]
        if ctypes is None or not 0 < len(self._threads) <= _MOST_THREADS:
            return False
        # These calls keep the GIL. Taking it back from a busy thread would take milliseconds for each.
        c_library, text = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
        for thread in (caller, *self._threads):
            if (file := c_library.open(b"/proc/self/task/%d/stat" % thread, os.O_RDONLY | os.O_CLOEXEC)) >= 0:
                size = c_library.read(file, text, ctypes.c_size_t(len(text)))
                c_library.close(file)
                if _name_and_state(text.raw[: max(0, size)])[1] == b"R":
                    return False
        return True


def _read(thread: int) -> bytes:
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb", buffering=0) as file:
            return file.read(64)
    except OSError:
        return b""


def _name_and_state(text: bytes) -> tuple[bytes, bytes]:
    head, _, rest = text.rpartition(b") ")
    return head.partition(b"(")[2], rest[:1]
