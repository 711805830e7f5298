"""Finds the tightest memory and CPU limits among the job's cgroups."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path

from mldiag.probe.cgroups import MemoryCgroup, group_folders, memory_cgroups, read_counters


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
    folders, is_v1 = group_folders(str(proc), "cpu")
    names, found = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_v1 else ("cpu.max",), []
    for folder in map(Path, folders):
        with contextlib.suppress(OSError, ValueError):
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            if quota.isdigit():  # no limit is -1 in v1, and "max" in v2
                found.append(CpuQuota(folder, int(quota) / int(period)))
    return min(found, key=lambda each: each.cpus, default=None)
