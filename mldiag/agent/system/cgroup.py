"""Reads the memory and CPU limits of the job's cgroup, and its use of them, in cgroup v1 and v2."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from mldiag.probe.cgroups import group_folders

_NO_LIMIT = 2**62  # v1 writes "none" as a number near 2**63


@dataclass(frozen=True)
class _MemoryFiles:
    """The names of the memory controller's files and counters in one cgroup version."""

    usage: str
    limit: str
    inactive_file: str
    events: str


_V1 = _MemoryFiles(
    "memory.usage_in_bytes", "memory.limit_in_bytes", "total_inactive_file", "memory.oom_control"
)
_V2 = _MemoryFiles("memory.current", "memory.max", "inactive_file", "memory.events")


@dataclass(frozen=True)
class Cgroup:
    """A memory cgroup, with its limit in bytes."""

    folder: Path
    names: _MemoryFiles
    limit: int | None

    def used(self) -> int:
        """Returns the working set, as the kubelet counts it: cache that can be dropped is left out."""
        inactive = _counters(self.folder / "memory.stat").get(self.names.inactive_file, 0)
        return max(0, int((self.folder / self.names.usage).read_text()) - inactive)

    def oom_kills(self) -> int:
        return _counters(self.folder / self.names.events).get("oom_kill", 0)


@dataclass(frozen=True)
class CpuQuota:
    """A cgroup that limits CPU time to that of ``cpus`` CPUs."""

    folder: Path
    cpus: float

    def throttled_seconds(self) -> float:
        """Returns how long the group has been stopped for using up its quota, summed over its CPUs."""
        found = _counters(self.folder / "cpu.stat")
        return found.get("throttled_usec", 0) / 1e6 + found.get("throttled_time", 0) / 1e9


def find_cgroup(proc: Path) -> Cgroup | None:
    """Returns whichever of a process's memory cgroup and its ancestors has the tightest limit."""
    folders, is_v1 = _folders(proc, "memory")
    names, found = _V1 if is_v1 else _V2, []
    for folder in folders:
        with contextlib.suppress(OSError):
            text = (folder / names.limit).read_text().strip()
            limit = int(text) if text.isdigit() and int(text) < _NO_LIMIT else None
            found.append(Cgroup(folder, names, limit))
    return min(found, key=lambda group: group.limit or _NO_LIMIT, default=None)


def find_cpu_quota(proc: Path) -> CpuQuota | None:
    """Returns the tightest quota of a process's CPU cgroup and its ancestors, if there is one."""
    folders, is_v1 = _folders(proc, "cpu")
    names, found = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_v1 else ("cpu.max",), []
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            if quota.isdigit():  # no limit is -1 in v1, and "max" in v2
                found.append(CpuQuota(folder, int(quota) / int(period)))
    return min(found, key=lambda each: each.cpus, default=None)


def _folders(proc: Path, controller: str) -> tuple[list[Path], bool]:
    """Returns the process's group and its ancestors, and whether the controller uses cgroup v1."""
    folders, is_v1 = group_folders(str(proc), controller)
    return list(map(Path, folders)), is_v1


def _counters(path: Path) -> dict[str, int]:
    try:
        return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
    except OSError:
        return {}
