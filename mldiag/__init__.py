"""Runs, metrics and profiles for training jobs. Each name is loaded when it is first used."""

from __future__ import annotations

import sys

__version__ = "0.1.0"

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from mldiag import metrics
    from mldiag._performance import compare, explain, explain_traces, goodput, pipeline_goodput
    from mldiag._run import run
    from mldiag._store import open_store
    from mldiag.model.errors import MLDiagError, NotFoundError, ScheduleError, SettingError, StoreError
    from mldiag.plans.plan import Plan, Rule
    from mldiag.probe.capture.profile_block import profile
    from mldiag.probe.loop import phase, step, steps

__all__ = [
    "MLDiagError",
    "NotFoundError",
    "Plan",
    "Rule",
    "ScheduleError",
    "SettingError",
    "StoreError",
    "compare",
    "explain",
    "explain_traces",
    "goodput",
    "metrics",
    "open_store",
    "phase",
    "pipeline_goodput",
    "profile",
    "run",
    "step",
    "steps",
]

_MODULES = {
    "run": "mldiag._run",
    **dict.fromkeys(("compare", "goodput", "pipeline_goodput"), "mldiag._performance"),
    **dict.fromkeys(("explain", "explain_traces"), "mldiag._performance"),
    "open_store": "mldiag._store",
    **dict.fromkeys(("phase", "step", "steps"), "mldiag.probe.loop"),
    **dict.fromkeys(("Plan", "Rule"), "mldiag.plans.plan"),
    "profile": "mldiag.probe.capture.profile_block",
    **dict.fromkeys((name for name in __all__ if name.endswith("Error")), "mldiag.model.errors"),
}


def __getattr__(name: str) -> object:
    if name == "metrics":
        return _import("mldiag.metrics")
    if name not in _MODULES:
        raise AttributeError(f"module 'mldiag' has no attribute {name!r}")
    loaded = getattr(sys.modules.get(_MODULES[name]), name, None)
    value = globals()[name] = loaded or getattr(_import(_MODULES[name]), name)
    return value


def _import(module: str) -> object:
    __import__(module)  # every interpreter of a job runs this file, and has not imported importlib
    return sys.modules[module]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
