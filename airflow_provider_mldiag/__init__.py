"""The Airflow provider: operators, a decorator and links that give a task a run, and ``instrument``.

It is a thin adapter over ``mldiag.agent``. Importing it, or building its operators, reads and writes nothing.
"""

from typing import TYPE_CHECKING

from mldiag import __version__
from mldiag.model.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from airflow_provider_mldiag.policy.instrument import instrument

__all__ = ["__version__", "instrument"]
# Airflow imports this package while it is still loading its own operators.
__getattr__ = lazy_exports(__name__, instrument="airflow_provider_mldiag.policy.instrument")
