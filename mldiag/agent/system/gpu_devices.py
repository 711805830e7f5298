"""Lists the host's NVIDIA GPUs and MIG slices, and works out which of them CUDA shows to a process."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any

from mldiag.model.devices import choose_visible
from mldiag.probe.devices.visible import GpuSelection

# Prints the GPUs' UUIDs in CUDA's order. It opens no context, and so takes none of their memory.
_ASK_CUDA = """
import ctypes, uuid
cuda, count, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
assert not (cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)))
for device in range(count.value):
    assert not cuda.cuDeviceGetUuid(found, device)
    print(f"GPU-{uuid.UUID(bytes=found.raw)}")
"""


@dataclass(eq=False)
class GpuDevice:
    """One GPU, or one MIG slice of a GPU."""

    index: int  # of the GPU, as nvidia-smi numbers them
    handle: Any
    name: str | None
    uuids: list[str]  # a slice also has a name of the older form, MIG-GPU-uuid/instance/instance
    is_slice: bool = False
    slices: list[GpuDevice] = field(default_factory=list)


class GpuDevices:
    """The host's GPUs. In ``all``, a GPU that is split is replaced by its slices."""

    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml
        self.gpus: list[GpuDevice] = []
        for index in range(nvml.nvmlDeviceGetCount()):
            handle = self.query("nvmlDeviceGetHandleByIndex", index)
            if handle is not None:  # or it is another job's, or has fallen off the bus
                self.gpus.append(gpu := self._device(index, handle))
                gpu.slices = self._slices(gpu)
        self.all = [device for gpu in self.gpus for device in gpu.slices or [gpu]]

    def query(self, function: str, *arguments: Any) -> Any:
        """Calls NVML. Returns None if the device, the driver or the installed bindings cannot answer."""
        with contextlib.suppress(self._nvml.NVMLError, AttributeError, TypeError):
            answer = getattr(self._nvml, function)(*arguments)
            return answer.decode() if isinstance(answer, bytes) else answer
        return None

    def visible(self, choice: GpuSelection) -> list[GpuDevice]:
        chosen = self.gpus
        if choice.visible is not None:
            by_number = any(word.strip()[:1].isdigit() for word in choice.visible.split(","))
            gpus = self._fastest_first if by_number and choice.order != "PCI_BUS_ID" else self._by_bus
            named = [*gpus, *(each for gpu in gpus for each in gpu.slices)]
            chosen = [named[at] for at in choose_visible(choice.visible, [d.uuids for d in named], len(gpus))]
        # Of a GPU that is split, CUDA takes the first slice.
        return [device.slices[0] if device.slices else device for device in chosen]

    @functools.cached_property
    def _by_bus(self) -> list[GpuDevice]:
        buses = {gpu: self.query("nvmlDeviceGetPciInfo", gpu.handle) for gpu in self.gpus}
        return sorted(self.gpus, key=lambda gpu: getattr(buses[gpu], "busId", ""))

    @functools.cached_property
    def _fastest_first(self) -> list[GpuDevice]:
        """The GPUs in CUDA's default order. If their models differ, only CUDA itself knows that order."""
        if len({gpu.name for gpu in self.gpus}) < 2:
            return self._by_bus
        variables = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
        try:
            command = [sys.executable, "-I", "-S", "-c", _ASK_CUDA]
            order = subprocess.run(
                command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=20
            ).stdout.split()
        except (OSError, subprocess.SubprocessError):
            return self._by_bus
        places = {uuid: place for place, uuid in enumerate(order)}
        return sorted(self._by_bus, key=lambda gpu: places.get("".join(gpu.uuids), len(places)))

    def _device(self, index: int, handle: Any, is_slice: bool = False) -> GpuDevice:
        name, uuid = self.query("nvmlDeviceGetName", handle), self.query("nvmlDeviceGetUUID", handle)
        return GpuDevice(index, handle, name, [uuid] if uuid else [], is_slice)

    def _slices(self, gpu: GpuDevice) -> list[GpuDevice]:
        enabled, _pending = self.query("nvmlDeviceGetMigMode", gpu.handle) or (0, 0)
        slices = []
        for number in range(self.query("nvmlDeviceGetMaxMigDeviceCount", gpu.handle) or 0) if enabled else ():
            handle = self.query("nvmlDeviceGetMigDeviceHandleByIndex", gpu.handle, number)
            if handle is not None:
                slices.append(found := self._device(gpu.index, handle, is_slice=True))
                ids = (self.query(f"nvmlDeviceGet{kind}InstanceId", handle) for kind in ("Gpu", "Compute"))
                found.uuids.append("MIG-{}/{}/{}".format("".join(gpu.uuids), *ids))
        return slices
