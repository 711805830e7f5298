"""Reads a GPU's clock, and tells from NVML's clock event reasons whether something has slowed it."""

from __future__ import annotations

import dataclasses

from mldiag.agent.system.gpu_devices import GpuDevice, GpuDevices
from mldiag.model.machine_use import CLOCK_SETTING, HARDWARE, POWER_BRAKE, POWER_LIMIT, THERMAL, GpuUse

# The bits of nvmlClocksEventReasons, whose names differ between versions of the bindings.
_IDLE, _SETTING, _POWER_CAP, _HARDWARE = 0x1, 0x2, 0x4, 0x8
_DRIVER_THERMAL, _HARDWARE_THERMAL, _POWER_BRAKE = 0x20, 0x40, 0x80
_SM_CLOCK = 1  # NVML_CLOCK_SM
_CLEARLY_BELOW = 0.97


class GpuClock:
    """One whole GPU's clock and power limit."""

    def __init__(self, devices: GpuDevices, device: GpuDevice) -> None:
        self._query, self._handle = devices.query, device.handle
        self._most = self._query("nvmlDeviceGetMaxClockInfo", self._handle, _SM_CLOCK)
        self._default = self._query("nvmlDeviceGetDefaultApplicationsClock", self._handle, _SM_CLOCK)
        self._default_watts = self._watts("nvmlDeviceGetPowerManagementDefaultLimit")

    def add_to(self, reading: GpuUse) -> GpuUse:
        """Adds the present clock to a reading, as the slowed one or as the usual one."""
        query, handle = self._query, self._handle
        mhz, watts = (
            query("nvmlDeviceGetClockInfo", handle, _SM_CLOCK),
            self._watts("nvmlDeviceGetEnforcedPowerLimit"),
        )
        reasons = query("nvmlDeviceGetCurrentClocksEventReasons", handle)
        if reasons is None:  # drivers before 535
            reasons = query("nvmlDeviceGetCurrentClocksThrottleReasons", handle)
        cause = self._cause(reasons or 0, mhz, watts) if mhz and reading.busy else None
        return dataclasses.replace(
            reading,
            slowed={cause: reading.busy or 0.0} if cause else {},
            slowed_mhz=mhz if cause else None,
            usual_mhz=None if cause else mhz,
            default_mhz=self._default,
            most_mhz=self._most,
            limit_watts=watts,
            default_watts=self._default_watts,
        )

    def _cause(self, reasons: int, mhz: float, watts: float | None) -> str | None:
        if reasons & _IDLE:  # utilization is of the last moments, and the GPU may have stopped since
            return None
        if reasons & _HARDWARE_THERMAL:
            return THERMAL
        if reasons & _POWER_BRAKE:
            return POWER_BRAKE
        if reasons & _HARDWARE:  # also set with the two above
            return HARDWARE
        if reasons & _POWER_CAP:  # which any busy GPU reaches, so only a lowered limit is a fault
            return POWER_LIMIT if _is_below(watts, self._default_watts) else None
        if reasons & _DRIVER_THERMAL:
            return THERMAL
        if reasons & _SETTING and _is_below(mhz, self._default or self._most):
            return CLOCK_SETTING
        return None

    def _watts(self, function: str) -> float | None:
        milliwatts = self._query(function, self._handle)
        return milliwatts / 1000 if milliwatts else None


def _is_below(value: float | None, default: float | None) -> bool:
    return bool(value and default and value < _CLEARLY_BELOW * default)
