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
_CLOCK_SKEW = 5.0
_KEPT_AFTER_A_CLEAR = ("run_id", "name", "is_renamed", "profiles", "sessions", "alerts")


def join_tasks(
    recorded: Sequence[PipelineTask],
    configs: Mapping[str | None, FlatConfig],
    orchestrated: Sequence[OrchestratedTask],
) -> tuple[list[PipelineTask], list[PipelineTask]]:
    """Returns mldiag's tasks and the other operators'. ``configs`` has those of the runs to label, by id."""
    known = {each.task.run_id: each for each in orchestrated}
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

    def start(task: PipelineTask) -> float:
        return min((each.started_at or each.queued_at for each in task.tries), default=math.inf)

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


def _unrecorded_try(known: OrchestratedTask, after: float = -math.inf) -> list[TaskTry]:
    """Returns the orchestrator's try if it has begun. After a Clear, it still has an old try's times."""
    queued_at, started_at = (at if at and at > after else None for at in (known.queued_at, known.started_at))
    began = min(filter(None, (queued_at, started_at)), default=None)
    has_ended = known.is_finished or known.state == "up_for_retry"
    if (
        began is None
        or known.state in ("upstream_failed", "none")
        or (known.state == "skipped" and not queued_at)
    ):
        return []
    ended_at = max(began, known.ended_at or began) if has_ended else None
    state = _STATES.get(known.state, known.state)
    return [TaskTry(None, known.try_number or None, state, began, started_at, ended_at)]


def _with_orchestrator(task: PipelineTask, known: OrchestratedTask | None) -> PipelineTask:
    if known is None:
        return task
    label, last = "" if task.is_renamed else known.label or task.label, task.tries[-1]
    if _is_replaced(last, known):
        # What the old try found is not the task's state. Its place on the timeline and its profiles remain.
        tries = [*task.tries, *_unrecorded_try(known, last.ended_at or last.queued_at)]
        kept = {name: getattr(task, name) for name in _KEPT_AFTER_A_CLEAR}
        return dataclasses.replace(_without_run(known), label=label, tries=tries, **kept)
    if known.queued_at and known.queued_at < last.queued_at:  # an Airflow 3 worker is not told this time
        last = dataclasses.replace(last, queued_at=known.queued_at)
    will_retry = known.state == "up_for_retry" and task.is_finished
    return dataclasses.replace(
        task,
        label=label,
        state=known.state if will_retry else task.state,
        is_finished=task.is_finished and known.is_finished,
        orchestrator_state=known.state,
        tries=[*task.tries[:-1], last],
    )


def _is_replaced(last: TaskTry, known: OrchestratedTask) -> bool:
    """Tells whether the orchestrator has moved on from a run's last try, by a retry or a Clear."""
    if last.ended_at is None:
        return known.try_number > (last.try_number or known.try_number)
    if known.state not in (*_OF_A_STARTED_TRY, last.state):
        return True
    # A DAG run that is deleted and triggered again counts its tries from 1.
    began_later = (known.started_at or 0.0) > last.ended_at + _CLOCK_SKEW
    return began_later or last.try_number not in (None, known.try_number)
