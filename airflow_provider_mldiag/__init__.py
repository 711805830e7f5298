"""The Airflow provider: operators, a decorator and links that give a task a run, and ``instrument``.

It is a thin adapter over ``mldiag.agent``. Importing it, or building its operators, reads and writes nothing.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mldiag import __version__

if TYPE_CHECKING:
    from airflow_provider_mldiag.policy.instrument import instrument

__all__ = ["__version__", "instrument"]


def __getattr__(name: str) -> object:
    # Airflow imports this package while it is still loading its own operators.
    if name != "instrument":
        raise AttributeError(f"module 'airflow_provider_mldiag' has no attribute {name!r}")
    from airflow_provider_mldiag.policy.instrument import instrument

    return instrument
