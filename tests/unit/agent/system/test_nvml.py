"""Reading GPUs through the real NVML bindings' types."""

from types import SimpleNamespace

import pynvml

from mldiag.agent.system.gpu import GpuMetrics


def test_a_gpu_that_cannot_report_one_figure_still_reports_the_others():
    def utilization(handle):
        if handle == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return pynvml.c_nvmlUtilization_t(gpu=93, memory=10)

    calls = {
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUtilizationRates": utilization,
        "nvmlDeviceGetMemoryInfo": lambda handle: pynvml.c_nvmlMemory_t(total=80, used=30 + handle),
        "nvmlDeviceGetPowerUsage": lambda handle: 250_000,
    }
    assert all(hasattr(pynvml, name) for name in calls)
    gpus = GpuMetrics(SimpleNamespace(NVMLError=pynvml.NVMLError, **calls))
    values = gpus.of_job(gpus.measure())
    assert (values["gpu/0/utilization_percent"], values["gpu/0/power_watts"]) == (93, 250)
    assert (values["gpu/1/memory_used_bytes"], "gpu/1/utilization_percent" in values) == (31, False)
