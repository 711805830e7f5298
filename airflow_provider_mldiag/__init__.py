"""The Airflow provider: operators, a decorator and links that give a task a run.

A thin adapter over ``mldiag.agent``. Importing it, or building its operators, reads and writes nothing.
"""

from mldiag import __version__

__all__ = ["__version__"]
