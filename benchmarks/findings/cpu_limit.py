"""Runs a command under a real limit on its CPU time, in a cgroup below this process's own."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

_PERIOD = 100_000  # microseconds, as in Kubernetes


class NoCgroupError(Exception):
    """This process may not make a cgroup with a CPU limit."""


@contextlib.contextmanager
def cpu_limit(cpus: float) -> Iterator[list[str]]:
    """Gives what to put before a command to limit it to so many CPUs."""
    rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {name: path for _, names, path in rows for name in names.split(",")}
    parent = f"/sys/fs/cgroup/cpu{own['cpu']}" if "cpu" in own else f"/sys/fs/cgroup{own.get('', '')}"
    folder, quota = Path(parent, f"mldiag-bench-{os.getpid()}"), round(cpus * _PERIOD)
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir()
            stack.callback(_remove, folder)
            if "cpu" in own:
                (folder / "cpu.cfs_period_us").write_text(str(_PERIOD))
                (folder / "cpu.cfs_quota_us").write_text(str(quota))
            else:
                (folder / "cpu.max").write_text(f"{quota} {_PERIOD}")
        except OSError as error:
            raise NoCgroupError from error
        yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(folder)]


def _remove(folder: Path) -> None:
    deadline = time.monotonic() + 30
    while (folder / "cgroup.procs").read_text() and time.monotonic() < deadline:
        time.sleep(0.05)
    folder.rmdir()
