"""A host with several GPUs, behind the functions and structures of NVIDIA's own Python bindings."""

from dataclasses import dataclass, field

import pynvml

GIB = 2**30


@dataclass
class Gpu:
    name: str
    uuid: str
    bus: int = 0
    processes: dict = field(default_factory=dict)  # bytes by process id
    unlisted: int = 0
    slices: list = field(default_factory=list)
    instance: int = 0
    utilization: int = 50
    # The clocks and the power limit are an H100's.
    mhz: int = 1980
    reasons: int = 0
    milliwatts_limit: int = 700_000


class Nvml:
    NVMLError, nvmlMemory_v2 = pynvml.NVMLError, pynvml.nvmlMemory_v2

    def __init__(self, *gpus):
        def process(pid, size):
            return pynvml.c_nvmlProcessInfo_t(pid=pid, usedGpuMemory=size)

        def memory(gpu, version=None):
            return pynvml.c_nvmlMemory_v2_t(total=40 * GIB, used=gpu.unlisted + sum(gpu.processes.values()))

        def slice_at(gpu, number):
            if number >= len(gpu.slices):
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
            return gpu.slices[number]

        calls = {
            "nvmlSystemGetDriverVersion": lambda: "580.1",
            "nvmlDeviceGetCount": lambda: len(gpus),
            "nvmlDeviceGetHandleByIndex": gpus.__getitem__,
            "nvmlDeviceGetName": lambda gpu: gpu.name,
            "nvmlDeviceGetUUID": lambda gpu: gpu.uuid,
            "nvmlDeviceGetPciInfo": lambda gpu: pynvml.nvmlPciInfo_t(busId=b"00000000:%02X:00.0" % gpu.bus),
            "nvmlDeviceGetMemoryInfo": memory,
            "nvmlDeviceGetUtilizationRates": lambda gpu: pynvml.c_nvmlUtilization_t(gpu=gpu.utilization),
            "nvmlDeviceGetPowerUsage": lambda gpu: 250_000,
            "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [process(*p) for p in gpu.processes.items()],
            "nvmlDeviceGetClockInfo": lambda gpu, clock: {pynvml.NVML_CLOCK_SM: gpu.mhz}[clock],
            "nvmlDeviceGetMaxClockInfo": lambda gpu, clock: 1980,
            "nvmlDeviceGetDefaultApplicationsClock": lambda gpu, clock: 1980,
            "nvmlDeviceGetCurrentClocksEventReasons": lambda gpu: gpu.reasons,
            "nvmlDeviceGetEnforcedPowerLimit": lambda gpu: gpu.milliwatts_limit,
            "nvmlDeviceGetPowerManagementDefaultLimit": lambda gpu: 700_000,
            "nvmlDeviceGetMigMode": lambda gpu: [int(bool(gpu.slices))] * 2,
            "nvmlDeviceGetMaxMigDeviceCount": lambda gpu: 7,
            "nvmlDeviceGetMigDeviceHandleByIndex": slice_at,
            "nvmlDeviceGetGpuInstanceId": lambda gpu: gpu.instance,
            "nvmlDeviceGetComputeInstanceId": lambda gpu: 0,
        }
        assert all(hasattr(pynvml, name) for name in calls)
        vars(self).update(calls)
