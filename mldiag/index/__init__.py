"""Run search: a database that makes lists quick, and can always be built again from the store.

``run_index`` is the front. ``discovery`` and ``reading`` learn from the store, ``writing`` keeps what they
learn, and ``search`` and ``groups`` answer. All but this file need SQLAlchemy.
"""

from __future__ import annotations

import contextlib
import importlib.util

from mldiag.model.errors import SettingError
from mldiag.model.identity import Task
from mldiag.settings import ConsoleSettings, Settings


def runs_of_pipeline_run(settings: Settings, options: ConsoleSettings, task: Task) -> list[str]:
    """The ids of the tasks' runs in this one's pipeline run, oldest first. It checks nobody's rights.

    Blocks until the index is up to date. Raises StoreError if the store cannot be read.
    """
    if importlib.util.find_spec("sqlalchemy") is None:
        raise SettingError("Finding a pipeline run's runs needs mldiag's 'console' extra. Install it.")
    from mldiag.index.run_index import RunIndex

    with contextlib.closing(RunIndex(settings, options)) as index:
        index.catch_up()
        return index.runs_of_pipeline_run(task)
