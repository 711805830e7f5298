"""Finds out how a process ended when it is not our child, so that ``wait`` cannot be used."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import struct
import sys
from pathlib import Path

from mldiag.agent.system.scheduling import read_stat
from mldiag.model.spool_files import EXITS_FILE

# From linux/pidfd.h. Of ``struct pidfd_info``, only the mask at its start and the exit code are read.
_PIDFD_INFO = struct.Struct("=Q52xi")
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_SYS_PIDFD_OPEN = 434


def open_pidfd(pid: int) -> int | None:
    """Calls pidfd_open by number, because a Python built for an old libc, such as conda's, lacks it."""
    import ctypes

    descriptor = ctypes.CDLL(None).syscall(_SYS_PIDFD_OPEN, pid, 0) if sys.platform == "linux" else -1
    return descriptor if descriptor >= 0 else None


def exit_code(pid: int, pidfd: int | None) -> int | None:
    """Returns the exit code, negative for a signal. Before Linux 6.15, only a zombie's is known."""
    with contextlib.suppress(ValueError, IndexError):
        fields = read_stat(f"/proc/{pid}")
        if fields[0] == b"Z":
            return os.waitstatus_to_exitcode(int(fields[49]))
    if pidfd is not None:
        with contextlib.suppress(OSError, ValueError):
            asked = _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
            mask, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, asked))
            if mask & _PIDFD_INFO_EXIT:
                return os.waitstatus_to_exitcode(status)
    return None


def noted_exits(spool: Path) -> dict[int, str | None]:
    """Returns the Python processes that noted their own exit, each with its fatal exception, if any."""
    noted = {}
    with contextlib.suppress(OSError), (spool / EXITS_FILE).open() as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # cut off by a full disk
                pid, error = json.loads(line)
                noted[pid] = error
    return noted
