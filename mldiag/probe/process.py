"""Facts that only the training process knows."""

from __future__ import annotations

import os
import sys
from typing import Any, Mapping

from mldiag.probe.frameworks import running_jax
from mldiag.probe.ranks import current_rank as current_rank

_FLAG_PREFIXES = (
    *("XLA_", "JAX_", "LIBTPU_", "TPU_", "TORCH_", "PYTORCH_", "OMP_"),
    # Not all of TF_: Terraform keeps its variables and tokens there.
    *(
        "TF_XLA_",
        "TF_CPP_",
        "TF_CUDNN_",
        "TF_GPU_",
        "TF_ENABLE_",
        "TF_FORCE_",
        "TF_NUM_",
        "TF_DETERMINISTIC_",
    ),
    *("CUDA_", "CUDNN_", "CUBLAS_", "NCCL_", "NVIDIA_VISIBLE_"),
)


def accelerator_flags(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(environment.items()) if name.startswith(_FLAG_PREFIXES)}


def describe_process() -> dict[str, Any]:
    jax = running_jax()
    return {
        "python": {"version": sys.version.split()[0], "executable": sys.executable},
        "path": [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
        "flags": accelerator_flags(os.environ),
        "devices": [{"kind": d.platform, "name": d.device_kind} for d in jax.local_devices()] if jax else [],
    }
