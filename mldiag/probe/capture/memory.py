"""Measures how much memory this process holds, and how much more it could take before it is killed."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from typing import Any

from mldiag.probe.cgroups import memory_cgroups, read_counters, read_text


class FreeMemory:
    """Measures what is left under the limits of the process's cgroup, its ancestors and the host."""

    def __init__(self, proc: str = "/proc") -> None:
        self._proc, groups = proc, memory_cgroups(f"{proc}/self")
        # Without its counters, a group's cached files would look like memory in use.
        self._groups = [group for group in groups if os.access(f"{group.folder}/memory.stat", os.R_OK)]

    def measure(self) -> float:
        """Returns the free bytes, or infinity. Cached files count as free, since the kernel drops them."""
        free = [math.inf]
        with contextlib.suppress(KeyError, ValueError):
            free.append(1024 * read_counters(f"{self._proc}/meminfo")["MemAvailable:"])
        for group in self._groups:
            with contextlib.suppress(OSError, ValueError):
                if group.limit is not None:
                    free.append(max(0, group.limit - group.used(("active_file", "inactive_file"))))
        return min(free)


def resident_bytes() -> int:
    """Returns the resident size without mapped files, such as a data set's, or zero if it is unknown."""
    try:
        _, resident, shared, *_ = map(int, read_text("/proc/self/statm").split())
    except (OSError, ValueError):
        return 0
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def allocated_bytes() -> int:
    """Returns what malloc has handed out. Unlike the resident size, this grows as freed memory is reused."""
    mallinfo = _mallinfo()
    if mallinfo is None:
        return 0
    _, _, _, _, mapped, _, _, in_heaps, _, _ = mallinfo().fields
    return int(mapped + in_heaps)


def return_freed_memory() -> None:
    """Makes glibc return freed memory to the system. Until then it counts against the job's limit."""
    with contextlib.suppress(KeyError, AttributeError):
        sys.modules["ctypes"].CDLL(None).malloc_trim(0)


@functools.lru_cache(maxsize=None)
def _mallinfo() -> Any:
    try:
        ctypes = sys.modules["ctypes"]  # the frameworks have imported it
        function = ctypes.CDLL(None).mallinfo2
    except (KeyError, AttributeError):
        return None
    function.restype = type("Mallinfo", (ctypes.Structure,), {"_fields_": [("fields", ctypes.c_size_t * 10)]})
    return function
