"""From what NVML says of a host's GPUs to the findings about them."""

import dataclasses
import os

import psutil
import pynvml
import pytest

from mldiag.agent.system import gpu_processes
from mldiag.agent.system.gpu import GpuMetrics
from mldiag.agent.system.usage import UseTracker
from mldiag.analysis.findings.measurements import HostUse
from mldiag.model.machine_use import SLURM
from tests.support.findings import findings, rank_time
from tests.support.nvml import GIB, Gpu, Nvml

CAP, SETTING = pynvml.nvmlClocksEventReasonSwPowerCap, pynvml.nvmlClocksEventReasonApplicationsClocksSetting
HARDWARE, HOT = pynvml.nvmlClocksEventReasonHwSlowdown, pynvml.nvmlClocksEventReasonSwThermalSlowdown


@pytest.fixture(autouse=True)
def no_choice(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_processes, "_CUDA_FILE", str(tmp_path / "nvidia-uvm"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(psutil.Process, "environ", lambda _: dict(os.environ))
    (tmp_path / "nvidia-uvm").touch()


def working(**given):
    return Gpu("H100", "GPU-a", **{"processes": {os.getpid(): GIB}, "utilization": 100, **given})


def idle(**given):
    return Gpu("H100", "GPU-b", **{"bus": 1, "utilization": 0, "mhz": 345, "reasons": 1, **given})


def found(*gpus, allocated_by=None, device="gpu", outcome="succeeded", readings=8):
    metrics, tracker = GpuMetrics(Nvml(*gpus), lambda: [psutil.Process()]), UseTracker(None)
    for at in range(readings):
        metrics.measure()
        tracker.add(at, [dataclasses.replace(each, seconds=5.0) for each in metrics.uses(allocated_by)])
    host = HostUse("a", [0], 5.0 * (readings - 1), tracker.update(int), outcome)
    return findings(rank_time(compute=20, device=device), hosts=[host])


@pytest.mark.parametrize(
    ("state", "share", "words"),
    [
        ({"reasons": HOT}, 0.5, "too hot"),
        ({"reasons": HOT, "utilization": 40}, 0.2, "too hot"),
        ({"reasons": HARDWARE | pynvml.nvmlClocksEventReasonHwThermalSlowdown | CAP}, 0.5, "too hot"),
        ({"reasons": HARDWARE | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown}, 0.5, "power supply has"),
        ({"reasons": HARDWARE}, 0.5, "its hardware"),
        ({"reasons": SETTING}, 0.5, "nvidia-smi -i 0 -rac"),
        ({"reasons": CAP, "milliwatts_limit": 210_000}, 0.5, "210 W in place of 700 W"),
        ({"reasons": CAP, "milliwatts_limit": 560_000}, 0.2, "nvidia-smi -i 0 -pl 700"),
    ],
)
def test_a_slowed_gpu_is_found_with_its_reason(state, share, words):
    (finding,) = found(working(mhz=990, **state))
    assert (finding.kind, finding.source, finding.share) == ("throttled", "machine", pytest.approx(share))
    assert words in finding.text
    assert "990 MHz in place of 1980 MHz" in finding.evidence[0]


@pytest.mark.parametrize(
    "state",
    [
        {"mhz": 1400, "reasons": CAP},
        {"mhz": 1400, "reasons": CAP | HOT},
        {"mhz": 345, "reasons": 1, "utilization": 30},
        {"mhz": 345, "reasons": HOT, "utilization": 0},
        {"mhz": 1980, "reasons": SETTING},
        {"mhz": 1900, "reasons": HOT},
        {"mhz": 1980, "milliwatts_limit": 350_000},
    ],
)
def test_idle_clocks_the_default_power_cap_and_a_limit_that_is_not_reached_are_healthy(state):
    assert found(working(**state)) == []


def test_one_reading_or_a_neighbours_hot_gpu_is_no_finding():
    assert found(working(mhz=990, reasons=HOT), readings=1) == []
    assert found(working(mhz=990, reasons=HOT, processes={4_000_000: 9 * GIB}), device="cpu") == []


def test_an_allocated_gpu_that_a_cpu_job_does_not_use(monkeypatch):
    (finding,) = found(idle(), allocated_by=SLURM, device="cpu")
    assert (finding.kind, finding.share, finding.speedup) == ("unused_resources", None, None)
    assert finding.text.startswith("The job has 1 GPU, and computes only on CPUs. Move the model")
    assert "Slurm has allocated it." in finding.evidence
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "CUDA_VISIBLE_DEVICES names it." in found(idle(), device="cpu")[0].evidence


def test_one_of_several_gpus_is_unused_whether_it_is_allocated_or_the_job_fills_its_memory():
    text = "The job has 2 GPUs, and does not use GPU 1. Start a rank for each, or give the job 1 GPU."
    assert [each.text for each in found(working(), idle(), allocated_by=SLURM)] == [text]
    (filled,) = found(working(), idle(processes={os.getpid(): 30 * GIB}))
    assert (filled.text, filled.evidence[-1]) == (text, "The job holds 30.0 GiB there.")


def test_a_gpu_that_is_only_visible_or_shared_or_lightly_used_is_not_unused():
    assert found(idle(), device="cpu") == []
    assert found(working(), idle()) == []
    assert found(working(), idle(processes={4_000_000: 9 * GIB}), allocated_by=SLURM) == []
    assert found(working(utilization=0), allocated_by=SLURM) == []


@pytest.mark.parametrize("job", [{"outcome": "failed"}, {"readings": 2}, {"outcome": None, "readings": 3}])
def test_a_failed_short_or_starting_job_has_had_no_chance_to_use_its_gpu(job):
    assert found(idle(), allocated_by=SLURM, device="cpu", **job) == []
