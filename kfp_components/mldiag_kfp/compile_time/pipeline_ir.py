"""Wraps the chosen steps of a compiled pipeline, given as plain data."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.model.errors import SettingError
from mldiag.plans.patterns import PipelineTask
from mldiag.plans.plan import Plan
from mldiag.plans.review import no_match, uncovered
from mldiag_kfp.compile_time import profile_input
from mldiag_kfp.compile_time.plans import with_plan
from mldiag_kfp.compile_time.step_command import SCHEMA_VERSION, is_mldiag_component, options_in, wrap
from mldiag_kfp.options import Options

NO_COMMAND = "runs its image's entry point, which mldiag cannot see. Give its ContainerSpec a command."
_NO_CONTAINER = "runs no container."
_LEFT_OUT = "is left out by instrument's tasks argument."


@dataclass(frozen=True)
class _ExecutorTask:
    """A task of the pipeline, and the label of the executor that runs it."""

    task: PipelineTask
    executor: str


def pipeline_tasks(pipeline: dict[str, Any], patterns: Sequence[str] | None = None) -> list[PipelineTask]:
    """Describe the tasks for matching against a plan, as they will be once ``patterns`` are applied."""
    containers, tasks = _containers(pipeline), []
    for step in _steps(pipeline, pipeline["root"], ()):
        task = step.task
        chosen = patterns is None or any(map(task.matches, patterns))
        if not (chosen or task.obstacle or options_in(containers[step.executor]["command"])):
            task = PipelineTask(task.name, task.aliases, obstacle=_LEFT_OUT)
        tasks.append(task)
    return tasks


def wrap_pipeline(
    pipeline: dict[str, Any],
    options: Options,
    patterns: Sequence[str] | None,
    plan: Plan | None,
    *,
    override: bool,
) -> dict[str, Any]:
    """Return a copy with the steps that match ``patterns`` wrapped, or without any, all that can be."""
    pipeline = copy.deepcopy(pipeline)
    containers = _containers(pipeline)
    steps = [step for step in _steps(pipeline, pipeline["root"], ()) if step.executor in containers]
    chosen = _chosen(steps, patterns)
    given: dict[str, Options] = {}
    for step in steps:
        container = containers[step.executor]
        if step in chosen and step.task.obstacle:
            if patterns is not None:
                raise SettingError(f"The task {step.task.name} {NO_COMMAND}")
            warnings.warn(uncovered([step.task])[0], stacklevel=6)
        elif step in chosen or (plan and options_in(container.get("command", []))):
            own = with_plan(options if step in chosen else Options(), plan, step.task)
            if given.setdefault(step.executor, own) != own:
                raise SettingError(
                    f"The task {step.task.name} shares its executor with another task, so they cannot follow "
                    "different rules. Name both in one rule."
                )
    for label, own in given.items():
        _wrap_executor(pipeline, label, own, override)
    wrapped = {label for label, each in containers.items() if options_in(each.get("command", []))}
    profile_input.pass_down(pipeline, pipeline["root"], wrapped)
    profile_input.declare(pipeline["root"])
    return pipeline


def _wrap_executor(pipeline: dict[str, Any], label: str, options: Options, override: bool) -> None:
    container = pipeline["deploymentSpec"]["executors"][label]["container"]
    users = [each for each in pipeline["components"].values() if each.get("executorLabel") == label]
    wrapped = wrap(container["command"], container["image"], _types(users[0]), options, override=override)
    container["command"] = wrapped.command
    for component in users:
        artifacts = component.setdefault("outputDefinitions", {}).setdefault("artifacts", {})
        for name, title in wrapped.added.items():
            artifacts[name] = {"artifactType": {"schemaTitle": title, "schemaVersion": SCHEMA_VERSION}}


def _containers(pipeline: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        label: executor["container"]
        for label, executor in pipeline["deploymentSpec"]["executors"].items()
        # Importers have no container, and the steps that make or delete a volume only name a dummy.
        if "container" in executor and not executor["container"]["image"].startswith("argostub/")
    }


def _steps(
    pipeline: dict[str, Any], group: dict[str, Any], around: tuple[str, ...]
) -> Iterator[_ExecutorTask]:
    containers = _containers(pipeline) if "dag" in group else {}
    for name, task in sorted(group.get("dag", {}).get("tasks", {}).items()):
        component = pipeline["components"][task["componentRef"]["name"]]
        aliases = (*around, name, task.get("taskInfo", {}).get("name", name))
        label = component.get("executorLabel")
        command = containers.get(label, {}).get("command", [])
        if label and not is_mldiag_component(command):
            obstacle = None if command else NO_COMMAND if label in containers else _NO_CONTAINER
            own_profile = (options_in(command) or Options()).settings.get("profile")
            yield _ExecutorTask(PipelineTask(name, aliases, own_profile, obstacle), label)
        yield from _steps(pipeline, component, aliases)


def _chosen(steps: list[_ExecutorTask], patterns: Sequence[str] | None) -> set[_ExecutorTask]:
    if patterns is None:
        return set(steps)
    for pattern in patterns:
        if not any(step.task.matches(pattern) for step in steps):
            raise SettingError(no_match(pattern, [step.task for step in steps]))
    return {step for step in steps if any(map(step.task.matches, patterns))}


def _types(component: dict[str, Any]) -> dict[str, str]:
    outputs = component.get("outputDefinitions", {})
    artifacts = outputs.get("artifacts", {})
    return {
        **dict.fromkeys(outputs.get("parameters", {}), "parameter"),
        **{name: each["artifactType"].get("schemaTitle", "") for name, each in artifacts.items()},
    }
