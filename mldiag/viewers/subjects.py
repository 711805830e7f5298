"""Works out what an instance is to show: one run, several runs, or a pipeline run."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.index import runs_of_pipeline_run
from mldiag.model.concurrency import each_of
from mldiag.model.errors import NotFoundError, SettingError
from mldiag.model.identity import path_key
from mldiag.model.links import url_segment
from mldiag.settings import ConsoleSettings, Settings
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Status, decode, encode
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles
from mldiag.viewers.instance import Instance, InstanceSubject, ShownRun
from mldiag.viewers.located import LocatedRun, assemble

MAX_RUNS = 200

RunResolver = Callable[[str], LocatedRun]


@dataclass(frozen=True)
class ViewRequest:
    """A subject with current snapshots of its runs. Each of them has an attempt."""

    subject: InstanceSubject
    runs: list[LocatedRun]


def of_run(run: LocatedRun) -> ViewRequest:
    return ViewRequest(InstanceSubject("run", url_segment(run.id), run.attempts[-1].run.name), [run])


def of_runs(run_ids: Iterable[str], resolve: RunResolver) -> ViewRequest:
    runs = _resolve_all(list(dict.fromkeys(run_ids)), resolve)
    if missing := [run.id for run in runs if not run.attempts]:
        raise NotFoundError(f"There is no run {missing[0]!r}.")
    if len(runs) == 1:
        return of_run(runs[0])
    names = [run.attempts[-1].run.name for run in runs]
    title = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
    return ViewRequest(
        InstanceSubject("runs", f"runs.{_digest(sorted(run.id for run in runs))}", title), runs
    )


def of_pipeline_run(
    run: LocatedRun, resolve: RunResolver, settings: Settings, options: ConsoleSettings
) -> ViewRequest:
    """Returns a request for the whole pipeline run that ``run`` is a task of."""
    task = run.attempts[-1].run.task
    if task is None:
        raise SettingError(f"Run {run.id} is no task of a pipeline, so it has no pipeline run to show.")
    name = f"pipeline.{_digest([*task.of_pipeline, task.pipeline_run])}"
    subject = InstanceSubject("pipeline_run", name, f"{task.pipeline} / {task.pipeline_run}", task)
    own = run.attempts[-1].run.parent or run.id  # a task's mirror holds its child runs' curves
    run_ids = list(dict.fromkeys([own, *runs_of_pipeline_run(settings, options, task)]))
    runs = _resolve_all(run_ids, lambda run_id: run if run_id == run.id else resolve(run_id))
    return ViewRequest(subject, [each for each in runs if each.attempts])


def of_instance(
    instance: Instance, resolve: RunResolver, settings: Settings, options: ConsoleSettings
) -> ViewRequest:
    if instance.subject.kind != "pipeline_run":
        return of_runs(instance.runs, resolve)
    first = of_runs([next(iter(instance.runs))], resolve).runs[0]
    return of_pipeline_run(first, resolve, settings, options)


def _resolve_all(run_ids: Sequence[str], resolve: RunResolver) -> list[LocatedRun]:
    if not 0 < len(run_ids) <= MAX_RUNS:
        raise SettingError(f"A TensorBoard shows 1 to {MAX_RUNS} runs, not {len(run_ids)}. Choose some.")
    return each_of(resolve, run_ids)


def describe(run: LocatedRun, alone: bool) -> ShownRun:
    """Summarizes a run for the record. With ``alone``, it also reads the script's summary folder."""
    newest = run.attempts[-1]
    stored, attempt, task = newest.run, newest.attempt, newest.run.task
    lineage: list[object] = [run.id]
    if task and not stored.parent:
        lineage = [*task.of_pipeline, task.task, task.index, task.instance]
    folder = stored.info(attempt.id).summary_dir if alone else None
    return ShownRun(
        stored.name,
        stored.tensorboard_dir,
        _digest(lineage),
        attempt.id,
        attempt.started_at,
        stored.store,
        folder,
    )


def record_requirements(instance: Instance, run: LocatedRun) -> None:
    """Adds the run's pipelines and stores to those that access to the instance requires."""
    instance.pipelines |= run.pipelines
    instance.stores |= {each.run.store for each in run.attempts}


def label(run: LocatedRun) -> str:
    """Returns the run's folder among other runs, which is also its name in TensorBoard."""
    name = run.attempts[0].run.name
    if name == run.id:
        return path_key(name)
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip("-.")
    return f"{readable or 'run'}.{_digest([run.id])[:6]}"


def pack(run: LocatedRun) -> dict[str, Any]:
    """Returns a snapshot of a run as JSON data, so that a supervisor need not read the store again."""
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
