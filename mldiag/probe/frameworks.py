"""Which framework the process trains with. Scripts often import two more for their data or their logs."""

from __future__ import annotations

import sys
from typing import Any

from mldiag.probe.imports import imported

NAMES = ("jax", "torch", "tensorflow")

_seen_training: str | None = None


def seen_training_with(name: str) -> None:
    """For hooks. ``name`` is one of ``NAMES``."""
    global _seen_training
    _seen_training = name


def framework_in_use() -> str | None:
    if _seen_training is not None:
        return _seen_training
    if running_jax():
        return "jax"
    torch = imported("torch")
    if torch and torch.cuda.is_initialized():
        return "torch"
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    if imported("tensorflow") and getattr(context, "_initialized", False):
        return "tensorflow"
    return "torch" if torch else None


def any_loaded() -> bool:
    """Even if its import has only begun."""
    return any(name in sys.modules for name in NAMES)


def running_jax() -> Any:
    """The jax module if its back end has started. Starting it ourselves would take the job's GPU memory."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return sys.modules.get("jax") if getattr(bridge, "_backends", None) else None
