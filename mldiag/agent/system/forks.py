"""Finds the memory that a fork, such as a data loader's worker, still shares with its parent."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

_FLAGS, _FORKED_WITHOUT_EXEC = 6, 0x40  # a field after the name in proc_pid_stat(5), and PF_FORKNOEXEC
_SHARE_OF_TIME, _ALLOWANCE = 0.001, 0.05  # for measuring; seconds


class Forks:
    """Measuring locks a process's memory map while it is walked, so it is done seldom, and only to forks."""

    def __init__(self) -> None:
        self._measured: dict[psutil.Process, tuple[float, int]] = {}  # when, and the bytes inherited
        self._started, self._spent = time.monotonic(), 0.0

    def inherited(self, private: Mapping[psutil.Process, int]) -> int:
        """The bytes that are counted again in ``private``, each process's resident memory without files."""
        by_id = {process.pid: size for process, size in private.items()}
        forks = {}
        for process, size in private.items():
            with contextlib.suppress(OSError, psutil.Error):
                if process.ppid() in by_id and _is_fork(process):
                    # Until it is measured, it has all that its parent has.
                    forks[process] = self._measured.get(process, (0.0, min(size, by_id[process.ppid()])))
        for process in sorted(forks, key=lambda process: forks[process][0]):
            began = time.monotonic()
            if self._spent > _ALLOWANCE + _SHARE_OF_TIME * (began - self._started):
                break
            with contextlib.suppress(psutil.Error):
                forks[process] = began, max(0, private[process] - process.memory_full_info().uss)
            self._spent += time.monotonic() - began
        self._measured = forks
        return sum(min(size, private[process]) for process, (_, size) in forks.items())


def _is_fork(process: psutil.Process) -> bool:
    fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
    return len(fields) > _FLAGS and bool(int(fields[_FLAGS]) & _FORKED_WITHOUT_EXEC)
