"""Tells the user's code from libraries, and recognizes the part of a step that a library's function does."""

from __future__ import annotations

import functools
import glob
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from mldiag.model import step_parts as parts

FRAMEWORKS = frozenset(("torch", "jax", "jaxlib", "flax", "optax", "equinox", "haiku", "tensorflow", "keras"))
# If the training loop is in an installed package other than these, that package is the user's own.
_TRAINERS = FRAMEWORKS | {
    *("tf_keras", "transformers", "trl", "accelerate", "lightning", "pytorch_lightning", "lightning_fabric"),
    *("deepspeed", "composer", "fastai", "ignite", "xgboost", "lightgbm", "sklearn", "torch_xla", "tqdm"),
    *(
        "wandb",
        "mlflow",
        "trackio",
        "ray",
        "tensorboard",
        "tensorboardX",
        "optuna",
        "hydra",
        "click",
        "typer",
    ),
    *("absl", "airflow", "kfp", "joblib", "IPython", "ipykernel", "wrapt", "mldiag_kfp"),
}
PROBE, STANDARD, GENERATED = "mldiag", "python", "generated"
_PROBE = re.compile(r"/mldiag/(?:probe/|model/|metrics\.py|_run\.py)")
_INSTALLED = re.compile(r".*(?:site|dist)-packages/([^/.]+)")
_STANDARD = re.compile(r"/lib(?:64)?/python\d[^/]*/|^<frozen ")
_GENERATED = re.compile(r"/torchinductor_|/__autograph_generated_file|^<(?!string>|stdin>|ipython-input)")

PROFILING = "profiling"  # no part: such a sample is dropped

# Patterns for "file:function", by part. The first part that any call in a stack has is the stack's.
_PATTERNS = {
    PROFILING: r"/mldiag/probe/(?:profilers/|capture/(?!phase_marks|scheduler))",
    parts.COMPILE: (
        r"/torch/_dynamo/convert_frame\.py|/torch/_inductor/compile_fx\.py|/jax/_src/compiler\.py"
        r"|/jax/_src/.*:(?:trace_to_jaxpr\w*|lower_sharding_computation|_cached_compilation|_resolve_and_lower)$"
        r"|/tracing_compilation\.py:_create_concrete_function"
    ),
    parts.CHECKPOINT: (
        r"/torch/serialization\.py:_?(?:legacy_)?save$|/torch/distributed/checkpoint/|/orbax/checkpoint/"
        r"|/flax/(?:training/checkpoints|serialization)\.py|/safetensors/.*:save|/keras/src/saving/saving_"
        r"|/tensorflow/python/(?:checkpoint|saved_model)/.*:(?:save|write)$|/keras/.*:(?:_save_model|save_weights)$"
        r"|:_?save_(?:checkpoint|pretrained|state)$|/numpy/lib/\w*npyio\w*\.py:_?savez?$|/joblib/.*:dump$"
    ),
    parts.EVALUATION: (
        r"/keras/src/backend/\w+/trainer\.py:(?:evaluate|predict)$|/transformers/trainer\.py:evaluate$"
        r"|lightning/.*/evaluation_loop\.py:run$"
    ),
    parts.INPUT: (
        r"/torch/utils/data/|/tensorflow/python/data/|/keras/src/trainers/(?:data_adapters/|epoch_iterator)"
        r"|/keras/src/backend/\w+/trainer\.py:(?:__next__|_get_iterator|_\w*prefetch\w*)$"
        r"|-packages/(?:datasets|grain|webdataset|tensorflow_datasets|streaming|torchdata|ffcv|ray/data|nvidia/dali)/"
        r"|/accelerate/data_loader\.py|/loops/fetchers\.py|/flax/(?:jax_utils\.py:prefetch|training/prefetch)"
    ),
    parts.COMMUNICATION: (
        r"/torch/distributed/(?:distributed_c10d|c10d_logger)\.py|multihost_utils\.py|/horovod/|/deepspeed/comm/"
    ),
    parts.BACKWARD: (
        r"/torch/(?:_tensor|autograd/__init__)\.py:(?:backward|grad)$|/tensorflow/python/eager/backprop\.py:gradient$"
        r"|/jax/_src/interpreters/ad\.py:backward_pass"
    ),
    parts.FORWARD: (
        r"/torch/nn/modules/module\.py:_(?:wrapped_)?call_impl$|/keras/src/layers/layer\.py:__call__$"
        r"|/jax/_src/api\.py:_?vjp"
    ),
    parts.OPTIMIZER: (
        r"/torch/optim/|/torch/nn/utils/clip_grad\.py|amp/grad_scaler\.py|/torch/.*:zero_grad$"
        r"|/keras/src/optimizers/|/optax/(?:_src|transforms)/(?:update|_combining|base)\.py"
    ),
    parts.COMPUTE: (
        r"/tensorflow/python/eager/polymorphic_function/polymorphic_function\.py:__call__$"
        r"|/jax/_src/(?:stages|pmap)\.py|/keras/src/backend/\w+/trainer\.py:(?:function|\w*train_step)$"
        r"|/(?:xgboost|lightgbm)/\w+\.py:(?:update|boost)$"
    ),
}
PRECEDENCE = tuple(_PATTERNS)
_COMPILED = {part: re.compile(pattern) for part, pattern in _PATTERNS.items()}


class Call(NamedTuple):
    """One frame of a sampled stack."""

    file: str
    line: int
    function: str

    @property
    def scope(self) -> tuple[str, str]:
        return self.file, self.function


@functools.lru_cache(maxsize=4096)
def package_of(file: str) -> str | None:
    """Returns the name of the library that a file belongs to, or None for a file that is not installed."""
    if _PROBE.search(file):
        return PROBE
    if installed := _INSTALLED.match(file):
        return installed[1]
    if _STANDARD.search(file):
        return STANDARD
    return GENERATED if _GENERATED.search(file) else _installed_elsewhere(os.path.dirname(file))


@functools.lru_cache(maxsize=1024)
def _installed_elsewhere(folder: str) -> str | None:
    """Recognizes a package from ``pip install --target`` by the record of its installation beside it."""
    parent, name = os.path.split(folder)
    if not name or not os.path.isfile(os.path.join(folder, "__init__.py")):
        return None
    is_installed = glob.glob(f"{glob.escape(os.path.join(parent, name))}[-_]*.dist-info")
    return name if is_installed else _installed_elsewhere(parent)


def own_package(loop: Sequence[Call]) -> str | None:
    """Returns the installed package that holds the training loop, if the user's code is installed."""
    others = _TRAINERS | {PROBE, STANDARD, GENERATED}
    packages = (package_of(call.file) for call in reversed(loop))
    return next((package for package in packages if package not in others), None)


@functools.lru_cache(maxsize=8192)
def part_of(file: str, function: str) -> str | None:
    """Returns the part of a step that a library's function is known to do."""
    text = f"{file}:{function}"
    return next((part for part, pattern in _COMPILED.items() if pattern.search(text)), None)
