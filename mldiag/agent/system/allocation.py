"""Finds the memory and the GPUs that were set aside for this job alone, and not for a worker or a desktop."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from mldiag.agent.system.cgroup import find_cgroup
from mldiag.agent.system.host import process_tree
from mldiag.model.machine_use import CONTAINER, KUBERNETES, SLURM, VERTEX, MemoryUse
from mldiag.probe.cgroups import MemoryCgroup, read_counters, read_text

# The seconds by which a job's container may be older than the job. A scheduler's may first install packages.
_START_UP, _SCHEDULED_START_UP = 5.0, 600.0
_NEARLY_THE_MACHINE = 0.9
_SECONDS_TO_SETTLE = 2.0  # a launcher may first move the job to a cgroup of its own
# GKE mounts it only in a container that has asked for a GPU.
_GKE_DRIVER = "/usr/local/nvidia/lib64/libnvidia-ml.so.1"


def scheduler_of(variables: Mapping[str, str]) -> str | None:
    names = {"SLURM_JOB_ID": SLURM, "CLOUD_ML_JOB_ID": VERTEX, "KUBERNETES_SERVICE_HOST": KUBERNETES}
    return next((scheduler for name, scheduler in names.items() if variables.get(name)), None)


def has_group_to_itself(pid: int, folder: str, variables: Mapping[str, str]) -> bool:
    """Tells whether a cgroup was made for the job: all that ran in it before has just launched the job."""
    start_up = _SCHEDULED_START_UP if scheduler_of(variables) else _START_UP
    try:
        job = psutil.Process(pid)
        began, launchers = job.create_time(), {each.pid for each in job.parents()}
        ours = {each.pid for each in process_tree(os.getpid())}
        members = {
            int(word) for path in Path(folder).rglob("cgroup.procs") for word in path.read_text().split()
        }
    except (OSError, psutil.Error):
        return False
    for member in members - ours:
        if not member:  # a process of another container
            return False
        with contextlib.suppress(psutil.Error):
            if began - psutil.Process(member).create_time() > (
                start_up if member in launchers else _START_UP
            ):
                return False
    return True


def gpus_allocated_by(pid: int, variables: Mapping[str, str]) -> str | None:
    """Returns who has given the job all the GPUs that it sees, or None if it only happens to see them."""
    scheduler = scheduler_of(variables)
    if scheduler == SLURM:  # which names the job's GPUs in CUDA_VISIBLE_DEVICES, and may leave others visible
        return SLURM if variables.get("CUDA_VISIBLE_DEVICES") else None
    # CUDA's images say "all", which shows every GPU of a node to a pod that has asked for none.
    is_named = variables.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "all", "none", "void")
    is_injected = variables.get("NVIDIA_VISIBLE_DEVICES") == "void" or os.path.exists(_GKE_DRIVER)
    if is_named or scheduler == VERTEX or (scheduler == KUBERNETES and is_injected):
        group = find_cgroup(Path(f"/proc/{pid}"))
        if group and has_group_to_itself(pid, group.folder, variables):
            return scheduler or CONTAINER
    return None


class MemoryRequest:
    """Follows the job's peak memory, if some amount was requested for it.

    :param earlier: What an earlier agent of the same job has measured.
    """

    def __init__(self, pid: int, variables: Mapping[str, str], earlier: MemoryUse | None) -> None:
        self._pid, self._variables, self._use = pid, variables, earlier
        self._look_at: float | None = time.monotonic() + _SECONDS_TO_SETTLE
        self._group: MemoryCgroup | None = None
        self._peak = earlier.peak if earlier else 0.0
        self._host_used: float | None = None

    def update(self, sample: Mapping[str, float]) -> MemoryUse | None:
        """Takes a sample of ``HostMetrics``."""
        if self._look_at is not None and time.monotonic() >= self._look_at:
            self._look_at, limited = None, find_cgroup(Path(f"/proc/{self._pid}"))
            self._group = limited if limited and limited.limit else None
            self._use = self._use or self._find(sample["host/memory_total_bytes"])
        if self._host_used is None:
            self._host_used = sample["host/memory_used_bytes"]
        self._peak = max(self._peak, sample.get("process/memory_bytes", 0.0))
        if self._use is None or self._look_at is not None:
            return self._use
        # Without a cgroup, tasks that srun has started show only in the host's memory.
        used = _peak_of(self._group) if self._group else sample["host/memory_used_bytes"] - self._host_used
        self._peak = max(self._peak, used)
        return MemoryUse(self._use.requested, self._use.requested_from, self._peak)

    def _find(self, total: float) -> MemoryUse | None:
        group, variables = self._group, self._variables
        if group and group.limit and group.limit < _NEARLY_THE_MACHINE * total:
            if has_group_to_itself(self._pid, group.folder, variables):
                return MemoryUse(group.limit, scheduler_of(variables) or CONTAINER, 0.0)
            return None
        requested = _requested_of_slurm(variables)
        return MemoryUse(requested, SLURM, 0.0) if requested else None


def _requested_of_slurm(variables: Mapping[str, str]) -> float:
    """Returns the bytes requested on this node, or 0 if the allocation is older than the job."""

    def number(name: str) -> int:
        return int(variables[name]) if variables.get(name, "").isdecimal() else 0

    began = number("SLURM_JOB_START_TIME")
    if scheduler_of(variables) != SLURM or (began and time.time() - began > _SCHEDULED_START_UP):
        return 0
    return 2**20 * (
        number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
    )


def _peak_of(group: MemoryCgroup) -> float:
    """Returns the memory in use, or the kernel's peak without cached files, which misses no short spike."""
    used = peak = 0
    with contextlib.suppress(OSError, ValueError):  # v2 has a peak only since Linux 5.19
        used = group.used()
        counters = read_counters(f"{group.folder}/memory.stat")
        prefix, name = ("total_", "max_usage_in_bytes") if group.is_v1 else ("", "peak")
        cached = sum(counters.get(prefix + kind, 0) for kind in ("active_file", "inactive_file"))
        peak = int(read_text(f"{group.folder}/memory.{name}")) - cached
    return max(used, peak)
