"""What the worker and the API server must agree on: the settings, and which run a task instance is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow.sdk import conf

from mldiag.model.identity import Task
from mldiag.settings import SETTING_NAMES, Settings, load_settings

_SECTION = "mldiag"


def airflow_settings(arguments: Mapping[str, object] | None = None) -> Settings:
    # Not getsection: it misses a section that only variables set, and turns the text 1.10 into 1.1.
    keys = [*SETTING_NAMES, *(conf.options(_SECTION) if conf.has_section(_SECTION) else ())]
    section = {key: conf.get(_SECTION, key) for key in keys if conf.has_option(_SECTION, key)}
    return load_settings(arguments, section)


def task_of(instance: Any, settings: Settings) -> Task:
    """``instance`` is a task instance, or its key."""
    index = instance.map_index if instance.map_index is not None and instance.map_index >= 0 else None
    return Task("airflow", settings.deployment, instance.dag_id, instance.run_id, instance.task_id, index)
