"""Finds the tightest memory and CPU limits among the job's cgroups."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path

from mldiag.probe.cgroups import MemoryCgroup, group_folders, memory_cgroups, read_counters, read_text


@dataclass(frozen=True)
class CpuQuota:
    """A cgroup that limits CPU time to that of ``cpus`` CPUs."""

    folder: Path
    cpus: float

    def throttled_seconds(self) -> float:
        """Returns how long the group has been stopped for using up its quota, summed over its CPUs."""
        found = read_counters(f"{self.folder}/cpu.stat")
        return found.get("throttled_usec", 0) / 1e6 + found.get("throttled_time", 0) / 1e9


def find_cgroup(proc: Path) -> MemoryCgroup | None:
    """Returns whichever of a process's memory cgroup and its ancestors has the tightest limit."""
    return min(memory_cgroups(str(proc)), key=lambda group: group.limit or math.inf, default=None)


def find_cpu_quota(proc: Path) -> CpuQuota | None:
    """Returns the tightest quota of a process's CPU cgroup and its ancestors, if there is one."""
    return _tightest_quota(*group_folders(str(proc), "cpu"))


class CpuLimit:
    """Follows the tightest quota of a process's CPU cgroup and its ancestors.

    A launcher may move the job to another cgroup, and a pod's limit can change while it runs.
    """

    def __init__(self, proc: Path) -> None:
        self._proc, self._membership = str(proc), ""
        self._groups: tuple[list[str], bool] = [], False
        self._throttled = 0.0
        self.quota: CpuQuota | None = None
        self.update()

    def update(self) -> float:
        """Reads the quota again. Returns the growth of its ``throttled_seconds`` since the last call."""
        with contextlib.suppress(OSError):
            if (membership := read_text(f"{self._proc}/cgroup")) != self._membership:
                self._membership, self._groups = membership, group_folders(self._proc, "cpu")
        earlier, before, self.quota = self.quota, self._throttled, _tightest_quota(*self._groups)
        self._throttled = self.quota.throttled_seconds() if self.quota else 0.0
        is_same = earlier and self.quota and earlier.folder == self.quota.folder
        return max(0.0, self._throttled - before) if is_same else 0.0


def _tightest_quota(folders: list[str], is_v1: bool) -> CpuQuota | None:
    names, found = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_v1 else ("cpu.max",), []
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            quota, period = " ".join(read_text(f"{folder}/{name}") for name in names).split()
            if quota.isdigit():  # no limit is -1 in v1, and "max" in v2
                found.append(CpuQuota(Path(folder), int(quota) / int(period)))
    return min(found, key=lambda each: each.cpus, default=None)
