"""These tests need an NVIDIA GPU, with CUDA builds of PyTorch and JAX."""

import functools
import subprocess
import sys

import pytest

from mldiag.agent.system.gpu import GpuMetrics


@functools.cache
def has_gpu():
    asked = "import sys, torch; sys.exit(torch.version.cuda is None)"
    return GpuMetrics.find() is not None and subprocess.run([sys.executable, "-c", asked]).returncode == 0


@pytest.fixture(scope="session")
def gpu_variables(tmp_path_factory):
    if not has_gpu():
        pytest.fail("These tests need an NVIDIA GPU, and a CUDA build of PyTorch.", pytrace=False)
    return {
        "JAX_PLATFORMS": "cuda",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("compiled")),  # tuning a step takes seconds
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "HF_HUB_OFFLINE": "1",
    }


@pytest.fixture(autouse=True)
def on_the_gpu(user, gpu_variables):
    user.env |= gpu_variables
