"""What an instance is asked to show: a run, chosen runs or a pipeline run."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.model.concurrency import each_of
from mldiag.model.errors import NotFoundError, SettingError
from mldiag.model.identity import Task, path_key
from mldiag.model.links import url_segment
from mldiag.settings import ConsoleSettings, Settings
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Status, decode, encode
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles
from mldiag.viewers.instance import Instance, Shown, Subject
from mldiag.viewers.located import LocatedRun, assemble

MOST_RUNS = 200

Locate = Callable[[str], LocatedRun]


@dataclass(frozen=True)
class Showing:
    """A subject, with its runs as they are now. Each of them has an attempt."""

    subject: Subject
    runs: list[LocatedRun]


def of_run(run: LocatedRun) -> Showing:
    return Showing(Subject("run", url_segment(run.id), run.attempts[-1].run.name), [run])


def of_runs(run_ids: Iterable[str], locate: Locate) -> Showing:
    runs = _locate_all(list(dict.fromkeys(run_ids)), locate)
    if missing := [run.id for run in runs if not run.attempts]:
        raise NotFoundError(f"There is no run {missing[0]!r}.")
    if len(runs) == 1:
        return of_run(runs[0])
    names = [run.attempts[-1].run.name for run in runs]
    title = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
    return Showing(Subject("runs", f"runs.{_digest(sorted(run.id for run in runs))}", title), runs)


def of_pipeline_run(run: LocatedRun, locate: Locate, settings: Settings, options: ConsoleSettings) -> Showing:
    """The pipeline run that ``run`` is a task of."""
    task = run.attempts[-1].run.task
    if task is None:
        raise SettingError(f"Run {run.id} is no task of a pipeline, so it has no pipeline run to show.")
    subject = Subject(
        "pipeline_run",
        f"pipeline.{_digest([*task.of_pipeline, task.pipeline_run])}",
        f"{task.pipeline} / {task.pipeline_run}",
        task,
    )
    own = run.attempts[-1].run.parent or run.id  # a task's mirror holds its child runs' curves
    run_ids = list(dict.fromkeys([own, *members(settings, options, task)]))
    runs = _locate_all(run_ids, lambda run_id: run if run_id == run.id else locate(run_id))
    return Showing(subject, [each for each in runs if each.attempts])


def of_instance(instance: Instance, locate: Locate, settings: Settings, options: ConsoleSettings) -> Showing:
    if instance.subject.kind != "pipeline_run":
        return of_runs(instance.runs, locate)
    first = of_runs([next(iter(instance.runs))], locate).runs[0]
    return of_pipeline_run(first, locate, settings, options)


def members(settings: Settings, options: ConsoleSettings, task: Task) -> list[str]:
    from mldiag.index import runs_of_pipeline_run  # slow to import, and most instances show one run

    return runs_of_pipeline_run(settings, options, task)


def _locate_all(run_ids: Sequence[str], locate: Locate) -> list[LocatedRun]:
    if not 0 < len(run_ids) <= MOST_RUNS:
        raise SettingError(f"A TensorBoard shows 1 to {MOST_RUNS} runs, not {len(run_ids)}. Choose some.")
    return each_of(locate, run_ids)


def describe(run: LocatedRun, alone: bool) -> Shown:
    """``alone`` also asks the store for the script's summary folder."""
    newest = run.attempts[-1]
    stored, attempt, task = newest.run, newest.attempt, newest.run.task
    return Shown(
        stored.name,
        stored.tensorboard_dir,
        _digest(
            [*task.of_pipeline, task.task, task.index, task.instance]
            if task and not stored.parent
            else [run.id]
        ),
        attempt.id,
        attempt.started_at,
        stored.store,
        stored.info(attempt.id).summary_dir if alone else None,
    )


def guard(instance: Instance, run: LocatedRun) -> None:
    """Notes whose rights the run needs, and where it lies."""
    instance.pipelines |= run.pipelines
    instance.stores |= {each.run.store for each in run.attempts}


def label(run: LocatedRun) -> str:
    """Its folder among other runs, which is what TensorBoard calls it."""
    name = run.attempts[0].run.name
    if name == run.id:
        return path_key(name)
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip("-.")
    return f"{readable or 'run'}.{_digest([run.id])[:6]}"


def pack(run: LocatedRun) -> dict[str, Any]:
    """A reading as JSON data, so that a keeper need not ask the store again."""
    statuses = {part.store: [encode(each).decode() for each in part.writers()] for part in run.stored}
    return {"id": run.id, "statuses": statuses}


def unpack(packed: dict[str, Any]) -> LocatedRun:
    layout = RunLayout.of(packed["id"])
    runs = [
        Run(RunFiles(Files(store), layout), [decode(Status, each.encode()) for each in statuses])
        for store, statuses in packed["statuses"].items()
    ]
    return assemble(packed["id"], runs)


def _digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
