"""Asks Linux whether a thread runs or sleeps, which its Python stack does not show."""

from __future__ import annotations

import os
import sys
import threading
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


class GraphThreads:
    """The threads that may run a TensorFlow graph. Those that share an operation's work have no names."""

    def __init__(self) -> None:
        self._search_at = 0.0
        self._threads: list[int] = []

    def are_asleep(self, caller: int) -> bool:
        """Whether all of them sleep, and so does the thread that has called them."""
        ctypes = sys.modules.get("ctypes")  # TensorFlow has imported it
        if time.monotonic() > self._search_at and os.path.isdir("/proc/self/task"):
            self._search_at, self._threads = time.monotonic() + _SECONDS_BETWEEN_SEARCHES, _graph_threads()
        if ctypes is None or not self._threads:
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


def _graph_threads() -> list[int]:
    """Returns the busiest threads that are neither Python's nor a dataset's."""
    of_python = {threading.get_native_id(), *(each.native_id for each in threading.enumerate())}
    native = (each for each in map(int, os.listdir("/proc/self/task")) if each not in of_python)
    found = (each for each in native if not _name_and_state(_read(each))[0].startswith(b"tf_data"))
    return sorted(found, key=lambda each: -(cpu_seconds(each) or 0.0))[:_MOST_THREADS]


def _read(thread: int) -> bytes:
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb", buffering=0) as file:
            return file.read(64)
    except OSError:
        return b""


def _name_and_state(text: bytes) -> tuple[bytes, bytes]:
    head, _, rest = text.rpartition(b") ")
    return head.partition(b"(")[2], rest[:1]
