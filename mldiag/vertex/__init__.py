"""Custom training jobs on Vertex AI. The public API is ``Training``, ``run``, ``Result`` and ``JobFailed``.

``packaging`` and ``wrapping`` put the agent before a job's program, and ``backend`` submits and observes the
job through ``client``. In a replica, ``launcher`` starts the agent.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mldiag.remote.follower import JobFailed, Result
    from mldiag.vertex.running import run
    from mldiag.vertex.training import Training

__all__ = ["JobFailed", "Result", "Training", "run"]
# Imported on first use, because each replica and each parse of a DAG imports this package.
_MODULES = {"Training": "vertex.training", "run": "vertex.running"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'mldiag.vertex' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mldiag.{_MODULES.get(name, 'remote.follower')}"), name)
