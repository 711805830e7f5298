"""Measures the job's NVIDIA GPUs through NVML, which opens no CUDA context and so uses no GPU memory."""

from __future__ import annotations

import collections
import ctypes
import dataclasses
import os
import time
from collections.abc import Callable
from typing import Any

import psutil

from mldiag.agent.system.gpu_clocks import GpuClock
from mldiag.agent.system.gpu_devices import GpuDevice, GpuDevices
from mldiag.agent.system.gpu_processes import GpuProcesses
from mldiag.model.machine_use import VARIABLE, GpuUse
from mldiag.probe.devices.visible import GpuSelection

Processes = Callable[[], list[psutil.Process]]
GpuReadings = dict[GpuDevice, dict[str, float]]

_SECONDS_TO_CHOOSE = 30.0  # for a script to import its framework and set CUDA_VISIBLE_DEVICES


class GpuMetrics:
    """Measures the job's GPUs. ``measure`` reads all, and ``of_job`` picks the job's once they are known."""

    def __init__(self, nvml: Any, processes: Processes = list, spool: str | None = None) -> None:
        self._nvml, self._devices, self._processes = nvml, GpuDevices(nvml), GpuProcesses(processes, spool)
        self._driver = self._devices.query("nvmlSystemGetDriverVersion")
        self._totals: dict[GpuDevice, int] = {}
        self._began_at = time.monotonic()
        self._used: set[GpuDevice] = set()  # those on which NVML has listed a process of the job's
        # What each device held while the job did not use CUDA: processes, and bytes of no listed process.
        self._neighbours: dict[GpuDevice, set[int]] = {}
        self._unlisted: dict[GpuDevice, int] = {}
        self._own = self._choose()
        self._at_start = self._devices.visible(GpuSelection.of(os.environ))
        self._clocks = {
            each: GpuClock(self._devices, each) for each in self._devices.all if not each.is_slice
        }
        self._readings: dict[GpuDevice, GpuUse] = {}
        self._measured_at = self._began_at

    @classmethod
    def find(cls, processes: Processes = list, spool: str | None = None) -> GpuMetrics | None:
        """Returns None on a host without a working NVIDIA driver."""
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # spares hosts without a driver a slow import
        except OSError:
            return None
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError:
            return None
        return cls(pynvml, processes, spool)

    @property
    def has_chosen(self) -> bool:
        """Whether the job has had enough time to choose its GPUs."""
        waited = time.monotonic() - self._began_at
        return bool(self._used) or self._processes.trains or waited > _SECONDS_TO_CHOOSE

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "kind": "gpu",
                "index": device.index,
                "uuid": device.uuids[0] if device.uuids else None,
                **({"name": device.name} if device.name else {}),
                **({"driver": self._driver} if self._driver else {}),
                **({"memory_bytes": self._totals[device]} if device in self._totals else {}),
            }
            for device in self._own
        ]

    def measure(self) -> GpuReadings:
        query = self._devices.query
        readings = {device: (self._memory_used(device), self._listed(device)) for device in self._devices.all}
        self._processes.update()  # afterwards: a process that it does not find yet was not listed either
        self._used.update(
            each for each, (_, listed) in readings.items() if self._processes.pids & listed.keys()
        )
        self._own = self._choose()
        figures: GpuReadings = {}
        before, self._measured_at = self._measured_at, time.monotonic()
        for device, (used, listed) in readings.items():
            values = figures[device] = {}
            if used is not None:
                own = self._memory_of_job(device, used, listed)
                values["memory_used_bytes"], values["memory_others_bytes"] = own, max(0, used - own)
                values["memory_total_bytes"] = self._totals[device]
            if not device.is_slice:  # NVML has these only for the whole GPU
                if rates := query("nvmlDeviceGetUtilizationRates", device.handle):
                    values["utilization_percent"] = rates.gpu
                if (milliwatts := query("nvmlDeviceGetPowerUsage", device.handle)) is not None:
                    values["power_watts"] = milliwatts / 1000
            reading = self._readings[device] = self._reading(device, values, self._measured_at - before)
            if mhz := reading.slowed_mhz or reading.usual_mhz:
                values["clock_mhz"] = mhz
        return figures

    def uses(self, allocated_by: str | None) -> list[GpuUse]:
        """Returns the last readings of the job's GPUs, and of those that it was given and has hidden.

        :param allocated_by: Who gave the job the GPUs that it saw at its start, if anyone did.
        """
        choices = [each for each in self._processes.choices if each.visible is not None]
        sources = {device: VARIABLE for choice in choices for device in self._devices.visible(choice)}
        sources |= dict.fromkeys(self._at_start, allocated_by) if allocated_by else {}
        return [
            dataclasses.replace(reading, allocated_by=sources.get(device))
            for device, reading in self._readings.items()
            if device in sources or device in self._own
        ]

    def _reading(self, device: GpuDevice, values: dict[str, float], seconds: float) -> GpuUse:
        busy = values["utilization_percent"] / 100 if "utilization_percent" in values else None
        reading = GpuUse(
            device.index,
            device.uuids[0] if device.uuids else None,
            device.name,
            seconds=seconds,
            busy=busy,
            peak_busy=busy or 0.0,
            peak_memory=values.get("memory_used_bytes"),
            peak_memory_of_others=values.get("memory_others_bytes", 0.0),
        )
        has_clock = device in self._own and not device.is_slice
        return self._clocks[device].add_to(reading) if has_clock else reading

    def of_job(self, figures: GpuReadings) -> dict[str, float]:
        """Picks the job's GPUs from the readings, and adds up its slices of each GPU."""
        values: dict[str, float] = collections.defaultdict(float)
        for device in self._own:
            for name, value in figures[device].items():
                values[f"gpu/{device.index}/{name}"] += value
        return dict(values)

    def _choose(self) -> list[GpuDevice]:
        # A job that may use any GPU of a shared host has those that it does use.
        choices = [each for each in self._processes.choices if each.visible is not None or not self._used]
        own = self._used.union(*map(self._devices.visible, choices))
        return [device for device in self._devices.all if device in own]

    def _memory_used(self, device: GpuDevice) -> int | None:
        query, function = self._devices.query, "nvmlDeviceGetMemoryInfo"
        # The second version leaves out what the driver reserves.
        memory = query(function, device.handle, getattr(self._nvml, "nvmlMemory_v2", None))
        memory = memory or query(function, device.handle)
        if memory is None:
            return None
        self._totals[device] = memory.total
        return int(memory.used)

    def _listed(self, device: GpuDevice) -> dict[int, int | None]:
        """Returns the processes on the device, each with its bytes if NVML reports them."""
        processes = self._devices.query("nvmlDeviceGetComputeRunningProcesses", device.handle) or ()
        return {process.pid: process.usedGpuMemory for process in processes}

    def _memory_of_job(self, device: GpuDevice, used: int, listed: dict[int, int | None]) -> int:
        job, sizes = self._processes, {pid: size for pid, size in listed.items() if size is not None}
        if self._used and len(sizes) == len(listed):
            return sum(size for pid, size in sizes.items() if pid in job.pids)
        # In a container, NVML may give the host's process ids, or none. Then the job's memory is what came
        # after it started CUDA.
        unlisted = max(0, used - sum(sizes.values()))
        if job.uses_cuda is False:
            self._neighbours[device], self._unlisted[device] = set(listed), unlisted
            return 0
        # A run may be opened by a script that already holds memory.
        neighbours = self._neighbours.setdefault(device, set() if job.uses_cuda else set(listed))
        newer = [size for pid, size in sizes.items() if pid not in neighbours]
        return sum(newer) if newer else max(0, unlisted - self._unlisted.get(device, 0))
