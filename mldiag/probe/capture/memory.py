"""Measures how much memory this process holds, and how much more it could take before it is killed."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from typing import Any

from mldiag.probe.cgroups import group_folders

_NO_LIMIT = 2**62  # v1 writes "none" as a number near 2**63
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file")
_V2 = ("memory.max", "memory.current", "active_file", "inactive_file")


class FreeMemory:
    """Measures what is left under the limits of the process's cgroup, its ancestors and the host."""

    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        folders, is_v1 = group_folders(f"{proc}/self", "memory")
        limit_file, self._usage_file, *self._caches = _V1 if is_v1 else _V2
        self._limits: dict[str, int] = {}
        for folder in folders:
            with contextlib.suppress(OSError, ValueError):  # v2 writes "max"
                if (limit := int(_read(f"{folder}/{limit_file}"))) < _NO_LIMIT:
                    self._limits[folder] = limit

    def measure(self) -> float:
        """Returns the free bytes, or infinity. Cached files count as free, since the kernel drops them."""
        free = [math.inf]
        with contextlib.suppress(OSError, KeyError, ValueError):
            free.append(1024 * _counters(f"{self._proc}/meminfo")["MemAvailable:"])
        for folder, limit in self._limits.items():
            with contextlib.suppress(OSError, ValueError):
                counters = _counters(f"{folder}/memory.stat")
                cached = sum(counters.get(name, 0) for name in self._caches)
                free.append(max(0, limit - int(_read(f"{folder}/{self._usage_file}")) + cached))
        return min(free)


def resident_bytes() -> int:
    """Returns the resident size without mapped files, such as a data set's, or zero if it is unknown."""
    try:
        _, resident, shared, *_ = map(int, _read("/proc/self/statm").split())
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


def _counters(path: str) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, _read(path).splitlines())}


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()
