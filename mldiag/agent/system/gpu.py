"""NVIDIA GPUs, through NVML, which opens no CUDA context and so takes none of their memory."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any


class Gpus:
    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml
        self._handles = {}
        for index in range(nvml.nvmlDeviceGetCount()):
            with contextlib.suppress(nvml.NVMLError):  # another job's, or fallen off the bus
                self._handles[index] = nvml.nvmlDeviceGetHandleByIndex(index)

    @classmethod
    def find(cls) -> Gpus | None:
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # spares hosts without a driver a slow import
        except OSError:
            return None
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError:
            return None
        return cls(pynvml)

    def describe(self) -> list[dict[str, Any]]:
        nvml, devices = self._nvml, []
        for index, handle in self._handles.items():
            device: dict[str, Any] = {"kind": "gpu", "index": index}
            with contextlib.suppress(nvml.NVMLError):
                device["name"] = nvml.nvmlDeviceGetName(handle)
                device["driver"] = nvml.nvmlSystemGetDriverVersion()
                device["memory_bytes"] = nvml.nvmlDeviceGetMemoryInfo(handle).total
            devices.append(device)
        return devices

    def sample(self) -> dict[str, float]:
        nvml, values = self._nvml, {}
        for index, handle in self._handles.items():
            # Each on its own: with MIG, for one, a GPU reports its memory but not its use.
            with contextlib.suppress(nvml.NVMLError):
                values[f"gpu/{index}/utilization_percent"] = nvml.nvmlDeviceGetUtilizationRates(handle).gpu
            with contextlib.suppress(nvml.NVMLError):
                memory = nvml.nvmlDeviceGetMemoryInfo(handle)
                values[f"gpu/{index}/memory_used_bytes"] = memory.used
                values[f"gpu/{index}/memory_total_bytes"] = memory.total
            with contextlib.suppress(nvml.NVMLError):
                values[f"gpu/{index}/power_watts"] = nvml.nvmlDeviceGetPowerUsage(handle) / 1000
        return values
