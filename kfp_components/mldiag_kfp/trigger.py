"""The input ``mldiag_profile``, handed down from a pipeline to its wrapped steps.

It is an ordinary parameter, which every back end resolves. Left at its empty default, it is the same in
every pipeline run, so the cache still hits.
"""

from __future__ import annotations

from typing import Any

from mldiag.model.errors import SettingError
from mldiag.plans.choice import TRIGGER_KEY

DESCRIPTION = "A profile schedule for this pipeline run alone, such as 100-110, or off."


def declare(component: dict[str, Any]) -> None:
    inputs = component.setdefault("inputDefinitions", {})
    ours = {"parameterType": "STRING", "isOptional": True, "defaultValue": "", "description": DESCRIPTION}
    declared = inputs.setdefault("parameters", {}).setdefault(TRIGGER_KEY, ours)
    if declared.get("parameterType") != "STRING" or TRIGGER_KEY in inputs.get("artifacts", {}):
        raise wrong_type()


def wrong_type() -> SettingError:
    return SettingError(f"The input {TRIGGER_KEY} gives a profile schedule. Make yours a str, or rename it.")


def hand_down(pipeline: dict[str, Any], group: dict[str, Any], wrapped: set[str]) -> bool:
    """To the steps whose executors are ``wrapped``. Returns whether the group has any."""
    found = False
    for task in group.get("dag", {}).get("tasks", {}).values():
        component = pipeline["components"][task["componentRef"]["name"]]
        if component.get("executorLabel") in wrapped or hand_down(pipeline, component, wrapped):
            found = True
            declare(component)
            passed = task.setdefault("inputs", {}).setdefault("parameters", {})
            if passed.get(TRIGGER_KEY) in (
                None,
                {"runtimeValue": {"constant": ""}},
            ):  # else the user wired it
                passed[TRIGGER_KEY] = {"componentInputParameter": TRIGGER_KEY}
    return found
