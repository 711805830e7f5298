"""A real job's run has the figures of the GPU that it chose."""

import shutil
from pathlib import Path

import psutil
import pytest

import mldiag
from mldiag.analysis.performance.figures import Figures
from tests.support.nvml import GIB
from tests.support.user import ROOT

FAKE_NVML = f"""
import sys
sys.path[:] = [{str(ROOT)!r}, *(folder for folder in sys.path if not folder.endswith("fake"))]
del sys.modules["pynvml"]
from tests.support.nvml import GIB, Gpu, Nvml
host = Nvml(Gpu("Tesla T4", "GPU-a", 0, unlisted=15 * GIB), Gpu("NVIDIA L4", "GPU-b", 1, unlisted=2 * GIB))
host.nvmlInit = lambda: None
sys.modules["pynvml"] = host
"""


@pytest.mark.parametrize("set_by", ["user", "shell", "script"])
def test_a_runs_peak_memory_and_mfu_are_of_the_jobs_gpu_whoever_chose_it(user, set_by):
    if Path("/dev/nvidia-uvm").exists():
        pytest.skip("this machine's real GPUs are tested in tests/gpu")
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        user.env.pop(name, None)
    fake = user.folder / "fake"
    fake.mkdir()
    (fake / "pynvml.py").write_text(FAKE_NVML)
    shutil.copy(psutil._psplatform.cext.__file__, fake / "libnvidia-ml.so.1")  # any library will do
    variables = {"PYTHONPATH": str(fake), "LD_LIBRARY_PATH": str(fake)}
    choice = "os.environ['CUDA_VISIBLE_DEVICES'] = '1'" if set_by == "script" else ""
    command = user.script("time.sleep(1)", choice, "for _ in mldiag.steps(range(30)): time.sleep(0.01)")
    if set_by == "shell":
        command = ["sh", "-c", 'CUDA_VISIBLE_DEVICES=1 "$@"; true', "sh", *command]
    user.run(command, env=variables | ({"CUDA_VISIBLE_DEVICES": "1"} if set_by == "user" else {}))
    run = user.latest()
    assert {name.split("/")[2] for name in run.metric_names() if "/gpu/" in name} == {"1"}
    assert Figures(run).peak_memory["device"] == 2 * GIB
    rates = mldiag.goodput("latest").rates
    assert (rates.peak_tflops, rates.device_count) == (121, 1)
