"""Reads TPU duty cycle and HBM use through tpu-info, from the service that the job's libtpu runs."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from mldiag.model.errors import MLDiagError

_GOOGLE = "0x1ae0"
# Google's network cards and disks have the same vendor id.
_TPU_DEVICES = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
_ADDRESS = "localhost:8431"


class TpuMetrics:
    """Measures this host's TPU chips."""

    def __init__(self, chip: Any, count: int, address: str = _ADDRESS) -> None:
        self._chip, self._count, self._address = chip, count, address

    @classmethod
    def find(cls, pci: Path = Path("/sys/bus/pci/devices")) -> TpuMetrics | None:
        """Returns None on a host without TPUs. Raises MLDiagError if it has some and tpu-info is missing."""
        ids = set()
        for slot in pci.glob("*"):
            with contextlib.suppress(OSError):
                if (slot / "vendor").read_text().strip() == _GOOGLE:
                    ids.add((slot / "device").read_text().strip())
        if not ids:
            return None
        try:
            from tpu_info import device
        except ImportError:
            if ids & _TPU_DEVICES:
                advice = "this host has TPUs; install mldiag's 'tpu' extra to measure them"
                raise MLDiagError(advice) from None
            return None
        chip, count = device.get_local_chips()
        return cls(chip, count) if chip else None

    def describe(self) -> list[dict[str, Any]]:
        name = f"TPU {self._chip.value.name}"
        return [{"kind": "tpu", "index": index, "name": name} for index in range(self._count)]

    def sample(self) -> dict[str, float]:
        import grpc
        from tpu_info import metrics

        try:
            usages = metrics.get_chip_usage(self._chip, self._address)
        except (grpc.RpcError, AssertionError):  # the job has not opened the chips yet, or not all of them
            return {}
        values = {}
        for usage in usages:
            values[f"tpu/{usage.device_id}/duty_cycle_percent"] = usage.duty_cycle_pct
            values[f"tpu/{usage.device_id}/hbm_used_bytes"] = usage.memory_usage
            values[f"tpu/{usage.device_id}/hbm_total_bytes"] = usage.total_memory
        return values
