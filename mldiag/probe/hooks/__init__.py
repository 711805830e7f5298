"""Detects the steps and metrics of a script that does not report them. A library is a file and a line.

Each file has ``PATCHES``, which maps the library's modules to what patches each once the job has imported it.
Patches stay for the life of the process, and do nothing outside a run. See
docs/development/add-a-framework.md.
"""

from __future__ import annotations

import sys

from mldiag.probe.hooks import configs, trackers
from mldiag.probe.imports import when_imported
from mldiag.probe.standard_imports import standard_imports

# A module whose import shows that the job uses a library, and a file for that library.
_HOOK_FILES = (
    ("torch", "torch_optimizers"),
    ("torch", "torch_manual_updates"),
    ("jax", "jax_updates"),
    ("jax", "jax_old_pmap"),
    ("tensorflow", "tensorflow_updates"),
    ("xgboost.callback", "xgboost_rounds"),
    ("lightgbm.engine", "lightgbm_rounds"),
    ("keras.src.models.model", "keras_fit"),
    ("transformers.trainer", "transformers_trainer"),
    ("lightning.pytorch.trainer.trainer", "lightning_trainer"),
    ("pytorch_lightning.trainer.trainer", "lightning_trainer"),
    ("jax._src.profiler", "step_marks"),
    ("tensorflow.python.profiler.trace", "step_marks"),
    ("jax._src.monitoring", "compilers"),
    ("torch._dynamo.callback", "compilers"),
    ("tensorflow.python.eager.polymorphic_function.tracing_compilation", "compilers"),
    ("torch", "loaders"),
    ("tensorflow.python.data.ops.iterator_ops", "loaders"),
    ("tensorboard.summary.writer.event_file_writer", "summary_writers"),
    ("tensorboardX.event_file_writer", "summary_writers"),
    ("tensorflow.python.ops.gen_summary_ops", "summary_writers"),
    ("optuna", "optuna_trials"),
    ("hydra.core.utils", "hydra_jobs"),
    *trackers.HOOK_FILES,
    *configs.HOOK_FILES,
)
_loaded: set[str] = set()
_installed = False


def watched_modules() -> list[str]:
    return [module for module, _ in _HOOK_FILES]


def install() -> None:
    from functools import partial  # not above, because every interpreter of a job imports this file

    global _installed
    if not _installed:
        _installed = True
        for module, file in _HOOK_FILES:
            when_imported(module, partial(_load, file))


def _load(file: str, _module: object) -> None:
    if file not in _loaded:
        _loaded.add(file)
        try:
            with standard_imports():
                from functools import partial

                __import__(f"{__name__}.{file}")
        except ImportError:  # mldiag was removed or upgraded while the job ran
            return
        hooks = sys.modules[f"{__name__}.{file}"]
        for module, patch in hooks.PATCHES.items():
            when_imported(module, partial(hooks.LIBRARY.patch, patch))
