"""The host's NVIDIA GPUs and MIG slices, and those of them that CUDA shows to a process."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any

from mldiag.model.devices import choose_visible
from mldiag.probe.devices.visible import Choice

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
class Device:
    index: int  # of the GPU, as nvidia-smi numbers them
    handle: Any
    name: str | None
    uuids: list[str]  # a slice also has a name of the older form, MIG-GPU-uuid/instance/instance
    is_slice: bool = False
    slices: list[Device] = field(default_factory=list)


class Devices:
    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml
        self.gpus: list[Device] = []
        for index in range(nvml.nvmlDeviceGetCount()):
            handle = self.ask("nvmlDeviceGetHandleByIndex", index)
            if handle is not None:  # or it is another job's, or has fallen off the bus
                self.gpus.append(gpu := self._device(index, handle))
                gpu.slices = self._slices(gpu)
        self.all = [device for gpu in self.gpus for device in gpu.slices or [gpu]]

    def ask(self, function: str, *arguments: Any) -> Any:
        """None if the device, the driver or the installed bindings cannot answer."""
        with contextlib.suppress(self._nvml.NVMLError, AttributeError, TypeError):
            answer = getattr(self._nvml, function)(*arguments)
            return answer.decode() if isinstance(answer, bytes) else answer
        return None

    def visible(self, choice: Choice) -> list[Device]:
        chosen = self.gpus
        if choice.visible is not None:
            by_number = any(word.strip()[:1].isdigit() for word in choice.visible.split(","))
            gpus = self._fastest_first if by_number and choice.order != "PCI_BUS_ID" else self._by_bus
            named = [*gpus, *(each for gpu in gpus for each in gpu.slices)]
            chosen = [named[at] for at in choose_visible(choice.visible, [d.uuids for d in named], len(gpus))]
        # Of a GPU that is split, CUDA takes the first slice.
        return [device.slices[0] if device.slices else device for device in chosen]

    @functools.cached_property
    def _by_bus(self) -> list[Device]:
        return sorted(
            self.gpus, key=lambda g: getattr(self.ask("nvmlDeviceGetPciInfo", g.handle), "busId", "")
        )

    @functools.cached_property
    def _fastest_first(self) -> list[Device]:
        """CUDA's default order. Among different models, only CUDA knows which it takes for the fastest."""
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

    def _device(self, index: int, handle: Any, is_slice: bool = False) -> Device:
        uuid = self.ask("nvmlDeviceGetUUID", handle)
        return Device(index, handle, self.ask("nvmlDeviceGetName", handle), [uuid] if uuid else [], is_slice)

    def _slices(self, gpu: Device) -> list[Device]:
        enabled, _pending = self.ask("nvmlDeviceGetMigMode", gpu.handle) or (0, 0)
        slices = []
        for number in range(self.ask("nvmlDeviceGetMaxMigDeviceCount", gpu.handle) or 0) if enabled else ():
            handle = self.ask("nvmlDeviceGetMigDeviceHandleByIndex", gpu.handle, number)
            if handle is not None:
                slices.append(found := self._device(gpu.index, handle, is_slice=True))
                ids = (self.ask(f"nvmlDeviceGet{kind}InstanceId", handle) for kind in ("Gpu", "Compute"))
                found.uuids.append("MIG-{}/{}/{}".format("".join(gpu.uuids), *ids))
        return slices
