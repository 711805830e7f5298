"""Adds the input ``mldiag_profile`` to a compiled pipeline, and passes it down to the wrapped steps.

It is an ordinary parameter, which every back end resolves. Left at its empty default, it is the same in
every pipeline run, so the cache still hits.
"""

from __future__ import annotations

from typing import Any

from mldiag.model.errors import SettingError
from mldiag.plans.choice import TRIGGER_KEY

DESCRIPTION = "A profile schedule for this pipeline run alone, such as auto or 100-110, or off."


def declare(component: dict[str, Any]) -> None:
    inputs = component.setdefault("inputDefinitions", {})
    added = {"parameterType": "STRING", "isOptional": True, "defaultValue": "", "description": DESCRIPTION}
    declared = inputs.setdefault("parameters", {}).setdefault(TRIGGER_KEY, added)
    if declared.get("parameterType") != "STRING" or TRIGGER_KEY in inputs.get("artifacts", {}):
        raise wrong_type()


def wrong_type() -> SettingError:
    return SettingError(f"The input {TRIGGER_KEY} gives a profile schedule. Make yours a str, or rename it.")


def pass_down(pipeline: dict[str, Any], group: dict[str, Any], wrapped: set[str]) -> bool:
    """Pass the input to a group's steps whose executors are ``wrapped``, and return whether it has any."""
    found = False
    for task in group.get("dag", {}).get("tasks", {}).values():
        component = pipeline["components"][task["componentRef"]["name"]]
        if component.get("executorLabel") in wrapped or pass_down(pipeline, component, wrapped):
            found = True
            declare(component)
            passed = task.setdefault("inputs", {}).setdefault("parameters", {})
            # Any other value is the user's own.
            if passed.get(TRIGGER_KEY) in (None, {"runtimeValue": {"constant": ""}}):
                passed[TRIGGER_KEY] = {"componentInputParameter": TRIGGER_KEY}
    return found
