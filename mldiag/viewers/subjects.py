"""Works out what an instance is to show: one run, several runs, or a pipeline run."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mldiag.index import runs_of_pipeline_run
from mldiag.model.concurrency import each_of
from mldiag.model.errors import NotFoundError, SettingError
from mldiag.model.labels import RunFacts, run_titles
from mldiag.model.links import url_segment
from mldiag.settings import ConsoleSettings, Settings
from mldiag.store.backends.files import Files
from mldiag.store.edits import Edits, Fact
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Status, decode, encode
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles
from mldiag.viewers import naming
from mldiag.viewers.instance import Instance, InstanceSubject, ShownRun, SubjectKind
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
    facts = sorted(_facts_of(runs), key=lambda each: each.started_at)
    title = naming.title_of_several(run_titles(facts))
    name = f"runs.{_digest(sorted(run.id for run in runs))}"
    return ViewRequest(InstanceSubject("runs", name, title), runs)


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


def describe(runs: Sequence[LocatedRun], kind: SubjectKind) -> dict[str, ShownRun]:
    """Summarizes runs for the record, by id. Their folders may coincide until ``add_runs`` has them."""
    facts = _facts_of(runs)
    shown = {}
    for run, own, title in zip(runs, facts, run_titles(facts), strict=True):
        stored, attempt, task = run.attempts[-1].run, run.attempts[-1].attempt, run.attempts[-1].run.task
        lineage: list[object] = [run.id]
        if task and not stored.parent:
            lineage = [*task.of_pipeline, task.task, task.index, task.instance]
        shown[run.id] = ShownRun(
            stored.name,
            stored.tensorboard_dir,
            _digest(lineage),
            attempt.id,
            attempt.started_at,
            stored.store,
            stored.info(attempt.id).summary_dir if kind == "run" else None,
            title.label,
            # A pipeline run gains tasks, so what its first ones share cannot be left out.
            "" if kind == "run" else title.full if kind == "pipeline_run" else title.short,
            dict(own.config) if kind == "run" else {},
            own.pipeline_run,
            own.is_renamed,
        )
    return shown


def add_runs(instance: Instance, runs: Mapping[str, ShownRun], rename: bool = False) -> bool:
    """Puts described runs on record, each with a folder of its own. Returns whether any has moved.

    A run keeps the folder that it has, unless ``rename`` is set.
    """
    before = {run_id: shown.folder for run_id, shown in instance.runs.items()}
    folders = {run_id: old for run_id, old in before.items() if old and not (rename and run_id in runs)}
    for run_id, shown in runs.items():
        if shown.folder and run_id not in folders:
            folders[run_id] = naming.folder_name(shown.folder, folders.values())
        instance.runs[run_id] = replace(shown, folder=folders.get(run_id, ""))
    return any(folders.get(run_id, "") != old for run_id, old in before.items())


def record_requirements(instance: Instance, run: LocatedRun) -> None:
    """Adds the run's pipelines and stores to those that access to the instance requires."""
    instance.pipelines |= run.pipelines
    instance.stores |= {each.run.store for each in run.attempts}


def pack(run: LocatedRun) -> dict[str, Any]:
    """Returns a snapshot of a run as JSON data, so that a supervisor need not read the store again."""
    statuses = {part.store: [encode(each).decode() for each in part.writers()] for part in run.stored}
    deleted = [fact for part in run.stored[-1:] for fact in part.source.edits.of("deleted_child")]
    return {"id": run.id, "statuses": statuses, "deleted_children": list(map(asdict, deleted))}


def unpack(packed: dict[str, Any]) -> LocatedRun:
    layout = RunLayout.of(packed["id"])
    runs = [
        Run(RunFiles(Files(store), layout), [decode(Status, each.encode()) for each in statuses])
        for store, statuses in packed["statuses"].items()
    ]
    for run in runs:
        run.source.edits = Edits(facts=frozenset(Fact(**each) for each in packed["deleted_children"]))
    return assemble(packed["id"], runs)


def _facts_of(runs: Sequence[LocatedRun]) -> list[RunFacts]:
    return each_of(naming.facts_of, [run.attempts[-1].run for run in runs])


def _digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
