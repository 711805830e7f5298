"""On a shared host, only the job's GPUs are measured, and only its own memory on them."""

import os

import psutil
import pytest

from mldiag.agent.system import gpu_devices, gpu_processes
from mldiag.agent.system.gpu import GpuMetrics
from mldiag.analysis.performance.rates import accelerators, peak_of
from mldiag.model.devices import other_gpus
from tests.support.nvml import GIB, Gpu, Nvml

NEIGHBOUR = 4_000_000


@pytest.fixture(autouse=True)
def cuda_file(tmp_path, monkeypatch):
    """A process of the test starts CUDA by opening it."""
    monkeypatch.setattr(gpu_processes, "_CUDA_FILE", str(tmp_path / "nvidia-uvm"))
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "nvidia-uvm").touch()
    return tmp_path / "nvidia-uvm"


def sample(gpus):
    return gpus.of_job(gpus.measure())


def this_process():
    return [psutil.Process()]


def mixed_host():
    slices = [Gpu(f"NVIDIA A100 MIG {n}g.10gb", f"MIG-d{n}", instance=n) for n in (1, 2)]
    return Nvml(
        Gpu("Tesla T4", "GPU-aa10", bus=2),
        Gpu("NVIDIA H100 PCIe", "GPU-aa20", bus=3),
        Gpu("NVIDIA L4", "GPU-b", bus=1),
        Gpu("NVIDIA A100", "GPU-c", bus=4, slices=slices),
    )


@pytest.mark.parametrize(
    ("visible", "uuids"),
    [
        (None, "GPU-aa10 GPU-aa20 GPU-b MIG-d1"),
        ("", ""),
        ("-1", ""),
        ("0", "GPU-b"),
        ("2, 1", "GPU-aa10 GPU-aa20"),
        ("0,9,1", "GPU-b"),
        ("0,0", ""),
        ("3", "MIG-d1"),
        ("GPU-aa20,GPU-b", "GPU-aa20 GPU-b"),
        ("GPU-aa2", "GPU-aa20"),
        ("GPU-aa", ""),
        ("MIG-d2", "MIG-d2"),
        ("MIG-GPU-c/2/0", "MIG-d2"),
    ],
)
def test_the_devices_are_those_that_cuda_shows(monkeypatch, visible, uuids):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpus = GpuMetrics(mixed_host())
    measured, devices = {int(name.split("/")[1]) for name in sample(gpus)}, gpus.describe()
    assert [device["uuid"] for device in devices] == uuids.split()
    assert measured == {device["index"] for device in devices}


def test_among_different_models_cuda_is_asked_for_its_order(monkeypatch):
    monkeypatch.setattr(gpu_devices, "_ASK_CUDA", "print('GPU-aa20 GPU-aa10 GPU-b')")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [device["name"] for device in GpuMetrics(mixed_host()).describe()] == ["NVIDIA H100 PCIe"]


def test_a_slice_has_its_own_memory_and_peak(monkeypatch, cuda_file):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-d2")
    nvml = mixed_host()
    theirs, ours = nvml.nvmlDeviceGetHandleByIndex(3).slices
    theirs.processes, ours.processes = {NEIGHBOUR: 9 * GIB}, {os.getpid(): GIB}
    gpus = GpuMetrics(nvml, this_process)
    values = sample(gpus)
    assert (values["gpu/3/memory_used_bytes"], "gpu/3/power_watts" in values) == (GIB, False)
    assert peak_of(gpus.describe()[0]["name"]) == pytest.approx(312 * 2 / 7)


@pytest.mark.parametrize("nvml_lists", ["our ids", "the host's ids", "nothing"])
def test_a_neighbours_memory_on_the_same_gpu_is_not_the_jobs(cuda_file, nvml_lists):
    gpu = Gpu("NVIDIA L4", "GPU-a")

    def hold(pid, size):
        if nvml_lists == "nothing":
            gpu.unlisted += size
        else:
            gpu.processes[pid] = size

    hold(NEIGHBOUR, 15 * GIB)
    gpus = GpuMetrics(Nvml(gpu), this_process)
    assert sample(gpus)["gpu/0/memory_used_bytes"] == 0
    with cuda_file.open():
        assert sample(gpus)["gpu/0/memory_used_bytes"] == 0
        hold(os.getpid() if nvml_lists == "our ids" else NEIGHBOUR + 1, 2 * GIB)
        values = sample(gpus)
    assert (values["gpu/0/memory_used_bytes"], values["gpu/0/memory_others_bytes"]) == (2 * GIB, 15 * GIB)


def test_a_process_whose_title_has_overwritten_its_variables_still_counts(cuda_file, monkeypatch):
    monkeypatch.setattr(psutil.Process, "environ", lambda _: {})
    gpu = Gpu("NVIDIA L4", "GPU-a")
    gpus = GpuMetrics(Nvml(gpu), this_process)
    sample(gpus)
    with cuda_file.open():
        gpu.unlisted += GIB
        assert sample(gpus)["gpu/0/memory_used_bytes"] == GIB


def test_a_job_that_may_use_any_gpu_has_those_that_it_does_use():
    theirs, ours = (
        Gpu("NVIDIA L4", "GPU-a", 0, {NEIGHBOUR: GIB}),
        Gpu("NVIDIA L4", "GPU-b", 1, {os.getpid(): GIB}),
    )
    gpus = GpuMetrics(Nvml(theirs, ours), this_process)
    assert {name.split("/")[1] for name in sample(gpus)} == {"1"}


def test_an_older_run_that_lists_all_of_the_hosts_gpus_is_read_with_the_jobs():
    devices = [{"kind": "gpu", "index": index, "name": name} for index, name in enumerate(["T4", "L4"])]
    environment = {"devices": devices, "flags": {"CUDA_VISIBLE_DEVICES": "1"}}
    assert (accelerators(environment), other_gpus(environment)) == (["L4"], {0})
    assert other_gpus({"devices": devices, "flags": {"CUDA_VISIBLE_DEVICES": "GPU-b"}}) == set()
