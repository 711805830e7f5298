"""Infers what a thread is doing from its calls."""

from __future__ import annotations

import re
from typing import Sequence, Tuple

Call = Tuple[str, int, str]  # file, line, function

_WAITING_FILES = (
    "torch/distributed/distributed_c10d.py",
    "multihost_utils.py",
    "/horovod/",
    "deepspeed/comm/",
)
# Gradients are reduced inside the backward pass, and a device waits for its peers before it answers.
_WAITING_CALLS = {"_engine_run_backward", "block_until_ready", "try_to_block", "synchronize", "barrier"}
_COMPILING = re.compile(
    r"backend_compile\w*|compile_or_get_cached|trace_to_jaxpr\w*|_?compile_inner|_jit_compile|trace_function"
)
_PURPOSES = {
    **dict.fromkeys(("eval", "evaluate", "evaluation", "validate", "validation", "predict"), "evaluating"),
    **dict.fromkeys(("save", "checkpoint", "ckpt", "export", "upload"), "saving"),
}
_IN_EVERY_STEP = ("/torch/utils/checkpoint", "/_dynamo/", "/jax/_src/", "checkpointing", "checkpoint_wrapper")


def is_library(file: str) -> bool:
    return any(part in file for part in ("-packages/", "/lib/python", "<frozen", "/mldiag/"))


def waits_for_others(file: str, function: str) -> bool:
    """Whether a thread whose innermost call is this one is waiting for other ranks."""
    return function in _WAITING_CALLS or any(part in file for part in _WAITING_FILES)


def long_work_in(calls: Sequence[Call]) -> str | None:
    """Name the slow work between steps that these calls show: compiling, evaluating or saving."""
    for file, _, function in calls:
        if _COMPILING.fullmatch(function):
            return "compiling"
        words = function.lower().split("_")
        if "train" not in words and not any(part in file for part in _IN_EVERY_STEP):
            purpose = next(filter(None, map(_PURPOSES.get, words)), None)
            if purpose:
                return purpose
    return None
