"""Chooses how the relay reads one of the job's output streams, so that the job sees no difference.

A terminal is replaced by a pseudo-terminal, and a pipe by a pipe. A job may sync, seek and stat a regular
file, so it keeps that file, and the relay reads it as it grows. Where other processes write to the file too,
their lines would enter the run's log. The job then gets a file in memory, which the relay copies from.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import termios
from typing import NamedTuple

from mldiag.agent import relay_process


class Tap(NamedTuple):
    kind: str
    source: int  # what the relay reads
    inlet: int | None  # what the job writes to in place of its own descriptor


def open_tap(destination: int) -> Tap:
    if os.isatty(destination):
        return _pseudo_terminal(destination)
    if stat.S_ISREG(os.fstat(destination).st_mode) and hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):
            if not _may_have_other_writers(destination):
                return _own_file(destination)
        with contextlib.suppress(OSError):
            return _memory_file(destination)
    return Tap(relay_process.PIPE, *os.pipe())


def _pseudo_terminal(destination: int) -> Tap:
    source, inlet = os.openpty()
    modes = termios.tcgetattr(destination)
    modes[1] &= ~termios.OPOST  # the real terminal turns newlines into CRLF, once
    termios.tcsetattr(inlet, termios.TCSANOW, modes)
    relay_process.copy_window_size(destination, inlet)
    return Tap(relay_process.PIPE, source, inlet)


def _own_file(destination: int) -> Tap:
    offset = os.lseek(destination, 0, os.SEEK_CUR)
    source = os.open(f"/proc/self/fd/{destination}", os.O_RDONLY)
    os.lseek(source, offset, os.SEEK_SET)
    return Tap(relay_process.OWN_FILE, source, None)


def _memory_file(destination: int) -> Tap:
    with contextlib.ExitStack() as undo:
        source = os.memfd_create("output")
        undo.callback(os.close, source)
        inlet = os.open(f"/proc/self/fd/{source}", os.O_WRONLY | os.O_APPEND)
        undo.callback(os.close, inlet)
        os.ftruncate(source, os.fstat(destination).st_size)  # a hole, so that sizes and offsets agree
        for descriptor in (source, inlet):
            os.lseek(descriptor, 0, os.SEEK_END)
        fcntl.flock(inlet, fcntl.LOCK_SH)  # tells the relay when the last writer has gone
        undo.pop_all()
    return Tap(relay_process.MEMORY_FILE, source, inlet)


def _may_have_other_writers(destination: int) -> bool:
    """Our ancestors do not count, since they wait for us, and our descendants are part of the job."""
    if fcntl.fcntl(destination, fcntl.F_GETFL) & os.O_APPEND:
        return True
    path, others = os.readlink(f"/proc/self/fd/{destination}"), set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            # By name, because a stat of another process's file can hang on its network mount.
            if any(os.readlink(f"/proc/{pid}/fd/{number}") == path for number in (1, 2)):
                others.add(int(pid))
    if others <= {os.getpid(), os.getppid()}:
        return False
    import psutil

    with contextlib.suppress(psutil.Error):
        we = psutil.Process()
        others -= {process.pid for process in (we, *we.parents(), *we.children(recursive=True))}
    return bool(others)
