"""Measures CPU, memory, disk, shared memory and network, for the job's process tree and for the host."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from mldiag.agent.system.cgroup import find_cgroup
from mldiag.agent.system.scheduling import read_stat

_FLAGS, _FORKED_WITHOUT_EXEC = 6, 0x40  # a field after the name in proc_pid_stat(5), and PF_FORKNOEXEC
_SHARE_OF_TIME, _ALLOWANCE = 0.001, 0.05  # the budget for measuring forks: a share, after some free seconds


class HostMetrics:
    """Samples the host and the process tree below ``pid``. Rates are since the previous sample."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cgroup = find_cgroup(Path(f"/proc/{pid}")) or find_cgroup(Path("/proc/self"))
        self._started = time.time()
        self._sampled_at = time.monotonic()
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self._forks = ForkMemory()
        self._counters = _host_counters()
        psutil.cpu_percent()  # the first call only sets the baseline

    def memory_pressure(self) -> float:
        """Returns the used share of the cgroup's limit or of the host's memory, whichever is higher."""
        memory = psutil.virtual_memory()
        pressure = 1 - memory.available / memory.total
        if self._cgroup and self._cgroup.limit:
            with contextlib.suppress(OSError):
                pressure = max(pressure, self._cgroup.used() / self._cgroup.limit)
        return float(pressure)

    def sample(self) -> dict[str, float]:
        now, counters, memory = time.monotonic(), _host_counters(), psutil.virtual_memory()
        seconds, self._sampled_at = max(now - self._sampled_at, 0.01), now
        growth = {name: count - self._counters.get(name, count) for name, count in counters.items()}
        rates = {name: max(0, grown) / seconds for name, grown in growth.items()}
        self._counters = counters
        return {
            **self._process_usage(seconds),
            **self._cgroup_memory(),
            "host/cpu_percent": psutil.cpu_percent(),
            "host/memory_used_bytes": memory.total - memory.available,
            "host/memory_total_bytes": memory.total,
            **_space("disk", "."),
            **_space("shm", "/dev/shm"),
            **rates,
        }

    def _process_usage(self, seconds: float) -> dict[str, float]:
        spent, private, shared, cpu_seconds = 0.0, {}, 0, {}
        for process in process_tree(self._pid):
            with contextlib.suppress(psutil.Error), process.oneshot():
                times, memory = process.cpu_times(), process.memory_info()
                if not memory.rss:
                    continue  # it has exited
                cpu_seconds[process] = total = times.user + times.system
                # Do not count the CPU time that a process used before sampling began.
                earlier = total if process.create_time() < self._started - 2 else 0.0
                spent += total - self._cpu_seconds.get(process, earlier)
                # Not PSS: reading that locks the job's memory map for as long as it takes to walk it.
                private[process] = memory.rss - getattr(memory, "shared", 0)
                shared = max(shared, getattr(memory, "shared", 0))
        self._cpu_seconds = cpu_seconds
        if not cpu_seconds:
            return {}
        return {
            "process/cpu_percent": min(100 * spent / seconds, 100.0 * (os.cpu_count() or 1)),
            "process/memory_bytes": sum(private.values()) - self._forks.inherited(private) + shared,
            "process/count": len(cpu_seconds),
        }

    def _cgroup_memory(self) -> dict[str, float]:
        group = self._cgroup
        if group is None:
            return {}
        try:
            used = group.used()
        except OSError:
            return {}
        values: dict[str, float] = {"cgroup/memory_used_bytes": used, "cgroup/oom_kills": group.oom_kills()}
        if group.limit:
            values["cgroup/memory_limit_bytes"] = group.limit
            values["cgroup/memory_percent"] = 100 * used / group.limit
        return values


def process_tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def is_alive(process: psutil.Process | int | None) -> bool:
    try:
        found = psutil.Process(process) if isinstance(process, int) else process
        return bool(found and found.is_running() and found.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _space(name: str, path: str) -> dict[str, float]:
    try:
        usage = psutil.disk_usage(path)
    except OSError:
        return {}
    return {f"{name}/used_bytes": usage.used, f"{name}/free_bytes": usage.free}


def _host_counters() -> dict[str, int]:
    counters = {}
    with contextlib.suppress(OSError):
        interfaces = psutil.net_io_counters(pernic=True)
        links = [link for name, link in interfaces.items() if name not in ("lo", "lo0")]
        counters["network/received_bytes_per_s"] = sum(link.bytes_recv for link in links)
        counters["network/sent_bytes_per_s"] = sum(link.bytes_sent for link in links)
    with contextlib.suppress(OSError, NotImplementedError):  # sandboxed kernels have no disk statistics
        if disks := psutil.disk_io_counters():
            counters["disk/read_bytes_per_s"] = disks.read_bytes
            counters["disk/written_bytes_per_s"] = disks.write_bytes
    return counters


class ForkMemory:
    """Finds the memory that forks, such as a data loader's workers, still share with their parents.

    Measuring locks a process's memory map, so it is done seldom, and only to forks.
    """

    def __init__(self) -> None:
        self._measured: dict[psutil.Process, tuple[float, int]] = {}  # when, and the bytes inherited
        self._started, self._spent = time.monotonic(), 0.0

    def inherited(self, private: Mapping[psutil.Process, int]) -> int:
        """Returns the bytes counted twice in ``private``, each process's resident memory without files."""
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
    fields = read_stat(f"/proc/{process.pid}")
    return len(fields) > _FLAGS and bool(int(fields[_FLAGS]) & _FORKED_WITHOUT_EXEC)
