"""The memory and CPU limits of the job's cgroup, and its use of them, in v1 and v2."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from mldiag.probe.cgroups import group_folders

_NO_LIMIT = 2**62  # v1 writes "none" as a number near 2**63


@dataclass(frozen=True)
class _Names:
    usage: str
    limit: str
    inactive_file: str
    events: str


_V1 = _Names("memory.usage_in_bytes", "memory.limit_in_bytes", "total_inactive_file", "memory.oom_control")
_V2 = _Names("memory.current", "memory.max", "inactive_file", "memory.events")


@dataclass(frozen=True)
class Cgroup:
    folder: Path
    names: _Names
    limit: int | None

    def used(self) -> int:
        """The working set, as the kubelet counts it: cache that can be dropped is not use."""
        inactive = _counters(self.folder / "memory.stat").get(self.names.inactive_file, 0)
        return max(0, int((self.folder / self.names.usage).read_text()) - inactive)

    def oom_kills(self) -> int:
        return _counters(self.folder / self.names.events).get("oom_kill", 0)


@dataclass(frozen=True)
class CpuQuota:
    folder: Path
    cpus: float

    def throttled_seconds(self) -> float:
        """For how long the group was stopped because it had used its quota, summed over its CPUs."""
        found = _counters(self.folder / "cpu.stat")
        return found.get("throttled_usec", 0) / 1e6 + found.get("throttled_time", 0) / 1e9


def find_cgroup(proc: Path) -> Cgroup | None:
    """Of a process's memory cgroup and its ancestors, the one with the tightest limit."""
    folders, is_v1 = _folders(proc, "memory")
    return _tightest(folders, _V1 if is_v1 else _V2)


def find_cpu_quota(proc: Path) -> CpuQuota | None:
    """The tightest among a process's CPU cgroup and its ancestors, if any of them has one."""
    folders, is_v1 = _folders(proc, "cpu")
    names, found = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_v1 else ("cpu.max",), []
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            if quota.isdigit():  # no limit is -1 in v1, and "max" in v2
                found.append(CpuQuota(folder, int(quota) / int(period)))
    return min(found, key=lambda each: each.cpus, default=None)


def _folders(proc: Path, controller: str) -> tuple[list[Path], bool]:
    """The process's group and its ancestors, and whether the controller is one of v1."""
    folders, is_v1 = group_folders(str(proc), controller)
    return list(map(Path, folders)), is_v1


def _tightest(folders: list[Path], names: _Names) -> Cgroup | None:
    found = []
    for folder in folders:
        try:
            text = (folder / names.limit).read_text().strip()
        except OSError:
            continue
        found.append(Cgroup(folder, names, int(text) if text.isdigit() and int(text) < _NO_LIMIT else None))
    return min(found, key=lambda group: group.limit or _NO_LIMIT, default=None)


def _counters(path: Path) -> dict[str, int]:
    try:
        return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
    except OSError:
        return {}
