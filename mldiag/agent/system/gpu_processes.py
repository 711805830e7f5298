"""Finds out whether the job's processes have started CUDA, and which GPUs it shows them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

import psutil

from mldiag.probe.devices.visible import GpuSelection, read_reports

_CUDA_FILE = "/dev/nvidia-uvm"  # a process opens it as it starts CUDA. NVML does not.


class GpuProcesses:
    """Tracks how the job's processes use GPUs. ``update`` refreshes the attributes."""

    def __init__(self, processes: Callable[[], list[psutil.Process]], spool: str | None) -> None:
        self._processes, self._spool = processes, spool
        self._first = GpuSelection.of(os.environ)
        self._of_cuda: dict[int, GpuSelection] = {}  # also of processes that have ended
        self._changed: set[GpuSelection] = set()
        self.pids: set[int] = set()
        self.choices = {self._first}
        self.trains = False
        self.uses_cuda: bool | None = None  # unknown where CUDA has no such file, as under WSL

    def update(self) -> None:
        reports = read_reports(self._spool) if self._spool else {}
        processes, can_tell = self._processes(), os.path.exists(_CUDA_FILE)
        self.pids = {process.pid for process in processes}
        self.uses_cuda = False if can_tell else None
        for process in processes:
            with contextlib.suppress(psutil.Error, OSError):
                report, variables = reports.get(process.pid), process.environ()
                # The variables are gone from a process that has set its title, or that is ending.
                choice = report.choice if report else GpuSelection.of(variables) if variables else self._first
                if not report and choice != self._first:
                    self._changed.add(choice)
                if can_tell and _has_started_cuda(process.pid):
                    self._of_cuda[process.pid], self.uses_cuda = choice, True
        trainers = {report.choice for report in reports.values() if report.trains}
        changed = {*self._changed, *(report.choice for report in reports.values())} - {self._first}
        # A launcher may see all GPUs and a helper none, so the processes that surely compute come first.
        of_cuda = {reports[pid].choice if pid in reports else each for pid, each in self._of_cuda.items()}
        self.choices, self.trains = of_cuda or trainers or changed or {self._first}, bool(trainers)


def _has_started_cuda(pid: int) -> bool:
    with os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if os.readlink(entry.path) == _CUDA_FILE:
                    return True
    return False
