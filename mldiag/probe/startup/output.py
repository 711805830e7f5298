"""Makes Python pass on each printed line at once, so that the log is live and a kill loses none of it."""

from __future__ import annotations

import io
import os
import stat
import sys

from mldiag.probe.safety import suppress

OUTPUT_FILES = "output_files.txt"  # in the spool: the regular files that the relay reads


def file_id(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def buffer_by_line(spool: str) -> list[io.TextIOWrapper]:
    """Makes the standard streams write each line at once, as on a terminal. Returns those it changed."""
    changed = []
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if not isinstance(stream, io.TextIOWrapper) or stream.line_buffering or stream.write_through:
            continue
        with suppress(OSError, ValueError):  # closed, or without a descriptor
            if _may_reach_the_log(stream.fileno(), spool):
                stream.reconfigure(line_buffering=True)
                changed.append(stream)
    return changed


def buffer_by_block(streams: list[io.TextIOWrapper]) -> None:
    for stream in streams:
        with suppress(OSError, ValueError):
            stream.reconfigure(line_buffering=False)


def _may_reach_the_log(descriptor: int, spool: str) -> bool:
    """Whether output may end up in the log: that of any pipe may, but not of a file that the job chose."""
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        with open(os.path.join(spool, OUTPUT_FILES)) as file:
            return file_id(status) in file.read().split()
    return stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)
