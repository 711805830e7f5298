"""mldiag for Kubeflow Pipelines.

The public API is ``instrument``, ``failure_report``, ``regression_gate``, ``components`` and
``vertex.submit``. The code behind it, which needs kfp, is in ``compile_time``.

The other modules run in a step, where kfp may be missing. Compiled pipelines call ``main`` in ``launcher``,
``ready_made``, ``board``, ``gate``, ``report`` and ``vertex``, so those names and arguments never change.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mldiag_kfp.compile_time.python_components import failure_report, regression_gate
    from mldiag_kfp.wrapping import instrument

__all__ = ["failure_report", "instrument", "regression_gate"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'mldiag_kfp' has no attribute {name!r}")
    module = "mldiag_kfp.wrapping" if name == "instrument" else "mldiag_kfp.compile_time.python_components"
    return getattr(importlib.import_module(module), name)
