"""Joins a pipeline run's recorded tasks with what its orchestrator knows, and labels and orders them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

from mldiag.analysis.pipelines.tasks import instance_name
from mldiag.analysis.pipelines.values import PipelineTask, TaskTry
from mldiag.model.labels import FlatConfig, config_labels
from mldiag.model.orchestrated import OrchestratedTask

_STATES = {"success": "succeeded"}  # the orchestrator's words for a run's states
_OF_A_STARTED_TRY = ("running", "success", "failed", "deferred", "up_for_retry")
_KEPT_AFTER_A_CLEAR = ("run_id", "name", "is_renamed", "profiles", "sessions", "alerts")


def join_tasks(
    recorded: Sequence[PipelineTask],
    configs: Mapping[str | None, FlatConfig],
    orchestrated: Sequence[OrchestratedTask],
) -> tuple[list[PipelineTask], list[PipelineTask]]:
    """Returns mldiag's tasks and the other operators'. ``configs`` has those of the runs to label, by id."""
    known = {each.task.run_id: each for each in orchestrated}
    if orchestrated:  # a deleted pipeline run with the same id may have had more tasks
        recorded = [task for task in recorded if not orchestrated[0].is_newer_than(task.tries[-1].ended_at)]
    own = [
        _with_orchestrator(task, known.pop(task.run_id or "", None)) for task in _labelled(recorded, configs)
    ]
    own += [_without_run(each) for each in known.values() if each.records_a_run]
    others = [_without_run(each) for each in known.values() if not each.records_a_run]
    return in_order(own), in_order(others)


def by_task(tasks: Sequence[PipelineTask]) -> dict[str, list[PipelineTask]]:
    """Groups the instances of each mapped or looped task."""
    groups: dict[str, list[PipelineTask]] = {}
    for task in tasks:
        groups.setdefault(task.task, []).append(task)
    return groups


def in_order(tasks: Sequence[PipelineTask]) -> list[PipelineTask]:
    """Sorts tasks by their start, and keeps each one's instances together."""

    def start(task: PipelineTask) -> tuple[float, str, str]:
        starts = (each.started_at or each.queued_at for each in task.tries)
        return min(starts, default=math.inf), task.task, task.run_id or ""

    def position(task: PipelineTask) -> tuple[int, int]:
        return task.iteration or 0, task.index or 0

    return [
        task for group in by_task(sorted(tasks, key=start)).values() for task in sorted(group, key=position)
    ]


def _labelled(tasks: Sequence[PipelineTask], configs: Mapping[str | None, FlatConfig]) -> list[PipelineTask]:
    labels: dict[str | None, str] = {}
    for group in by_task(tasks).values():
        ids = [task.run_id for task in group if task.run_id in configs]
        labels.update(zip(ids, config_labels([configs[each] for each in ids]), strict=True))
    return [dataclasses.replace(task, label=labels.get(task.run_id, "")) for task in tasks]


def _without_run(known: OrchestratedTask) -> PipelineTask:
    task, state = known.task, _STATES.get(known.state, known.state)
    return PipelineTask(
        task=task.task,
        index=task.index,
        iteration=task.iteration,
        run_id=None,
        state=state,
        name=instance_name(task),
        label=known.label or "",
        is_finished=known.is_finished,
        orchestrator_state=known.state,
        tries=_unrecorded_try(known),
    )


def _unrecorded_try(known: OrchestratedTask) -> list[TaskTry]:
    """Returns the orchestrator's try, if it has been queued."""
    began = min(filter(None, (known.queued_at, known.started_at)), default=None)
    if began is None:
        return []
    ended_at = max(began, known.ended_at or began) if known.is_finished else None
    state = _STATES.get(known.state, known.state)
    return [TaskTry(None, known.try_number or None, state, began, known.started_at, ended_at)]


def _with_orchestrator(task: PipelineTask, known: OrchestratedTask | None) -> PipelineTask:
    if known is None:
        return task
    task = _since_creation(task, known)
    label, last = "" if task.is_renamed else known.label or task.label, task.tries[-1]
    if _is_replaced(last, known):
        # What the old try found is not the task's state. Its place on the timeline and its profiles remain.
        kept = {name: getattr(task, name) for name in _KEPT_AFTER_A_CLEAR}
        tries = [*task.tries, *_unrecorded_try(known)]
        return dataclasses.replace(_without_run(known), label=label, tries=tries, **kept)
    if known.queued_at and known.queued_at < last.queued_at:  # an Airflow 3 worker is not told this time
        last = dataclasses.replace(last, queued_at=known.queued_at)
    return dataclasses.replace(
        task,
        label=label,
        state=known.state if known.state == "up_for_retry" and task.is_finished else task.state,
        is_finished=task.is_finished and known.is_finished,
        orchestrator_state=known.state,
        tries=[*task.tries[:-1], last],
    )


def _since_creation(task: PipelineTask, known: OrchestratedTask) -> PipelineTask:
    """Leaves out the tries of a deleted pipeline run that had the same id."""
    tries = [each for each in task.tries if not known.is_newer_than(each.ended_at)]
    own = {each.attempt for each in tries}
    sessions = [each for each in task.sessions if each.attempt in own]
    alerts = [each for each in task.alerts if each.attempt in own]
    profiles = sum(session.has_trace for session in sessions)
    return dataclasses.replace(task, tries=tries, sessions=sessions, alerts=alerts, profiles=profiles)


def _is_replaced(last: TaskTry, known: OrchestratedTask) -> bool:
    """Tells whether the orchestrator has moved on from a run's last try, by a retry or a Clear."""
    latest = known.try_number - (known.state == "up_for_retry")  # which has the number that it waits for
    if last.try_number is not None and last.try_number < latest:
        return True
    return last.ended_at is not None and known.state not in (*_OF_A_STARTED_TRY, last.state)
