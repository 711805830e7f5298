"""Wraps the chosen steps of a compiled pipeline, given as plain data."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mldiag.model.errors import SettingError
from mldiag_kfp.command import SCHEMA_VERSION, wrap
from mldiag_kfp.options import Options

NO_COMMAND = "runs its image's entry point, which mldiag cannot see. Give its ContainerSpec a command."


@dataclass(frozen=True)
class _Step:
    name: str
    aliases: tuple[str, ...]  # names and display names: its own, and those of the groups around it
    executor: str

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(_plain(alias), _plain(pattern)) for alias in self.aliases)


def wrap_pipeline(
    pipeline: dict[str, Any], options: Options, patterns: Sequence[str] | None, *, override: bool
) -> dict[str, Any]:
    """A copy. Without ``patterns``, every step that runs a command is wrapped."""
    pipeline = copy.deepcopy(pipeline)
    containers = {
        label: executor["container"]
        for label, executor in pipeline["deploymentSpec"]["executors"].items()
        # Importers have no container, and the steps that make or delete a volume only name a dummy.
        if "container" in executor and not executor["container"]["image"].startswith("argostub/")
    }
    steps = [step for step in _steps(pipeline, pipeline["root"], ()) if step.executor in containers]
    for label, step in {step.executor: step for step in _chosen(steps, patterns)}.items():
        container = containers[label]
        if not container.get("command"):
            if patterns is not None:
                raise SettingError(f"The task {step.name} {NO_COMMAND}")
            warnings.warn(f"The task {step.name} gets no diagnostics: it {NO_COMMAND}", stacklevel=6)
            continue
        users = [each for each in pipeline["components"].values() if each.get("executorLabel") == label]
        wrapped = wrap(container["command"], container["image"], _types(users[0]), options, override=override)
        container["command"] = wrapped.command
        for component in users:
            artifacts = component.setdefault("outputDefinitions", {}).setdefault("artifacts", {})
            for name, title in wrapped.added.items():
                artifacts[name] = {"artifactType": {"schemaTitle": title, "schemaVersion": SCHEMA_VERSION}}
    return pipeline


def _steps(pipeline: dict[str, Any], group: dict[str, Any], around: tuple[str, ...]) -> Iterator[_Step]:
    for name, task in group.get("dag", {}).get("tasks", {}).items():
        component = pipeline["components"][task["componentRef"]["name"]]
        aliases = (*around, name, task.get("taskInfo", {}).get("name", name))
        if "executorLabel" in component:
            yield _Step(name, aliases, component["executorLabel"])
        yield from _steps(pipeline, component, aliases)


def _chosen(steps: list[_Step], patterns: Sequence[str] | None) -> list[_Step]:
    if patterns is None:
        return steps
    for pattern in patterns:
        if not any(step.matches(pattern) for step in steps):
            names = ", ".join(sorted({step.name for step in steps}))
            raise SettingError(f"No task of this pipeline matches {pattern!r}. Its tasks are: {names}.")
    return [step for step in steps if any(map(step.matches, patterns))]


def _plain(name: str) -> str:
    """KFP names the task of ``train_Model`` train-model."""
    return name.lower().replace("_", "-")


def _types(component: dict[str, Any]) -> dict[str, str]:
    outputs = component.get("outputDefinitions", {})
    artifacts = outputs.get("artifacts", {})
    return {
        **dict.fromkeys(outputs.get("parameters", {}), "parameter"),
        **{name: each["artifactType"].get("schemaTitle", "") for name, each in artifacts.items()},
    }
