"""Runs the regression gate's step: compares a step's run with its baselines, and writes the report."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mldiag.analysis.performance.gates import GateResult, instances_for, run_gate
from mldiag.analysis.performance.report import comparison_sections, finding_lines, title_of
from mldiag.analysis.performance.sections import Section
from mldiag.model.errors import MLDiagError, NotFoundError
from mldiag.model.identity import Task
from mldiag.model.margins import parse_margins, parse_on_regression
from mldiag.model.markdown import plain_text
from mldiag.model.states import describe_error
from mldiag.probe.safety import say
from mldiag.store.backends.files import write_bytes
from mldiag.store.lineage import Lineage
from mldiag.store.run import Run
from mldiag_kfp.artifacts import link
from mldiag_kfp.launcher import step_settings
from mldiag_kfp.options import Options
from mldiag_kfp.report import runs_of_pipeline_run
from mldiag_kfp.task_folder import TaskFolder

_RUNS_SEARCHED = 20


def main(options_text: str, uri: str, report: str, given: dict[str, Any]) -> int:
    """Run the step and return its exit code. Compiled pipelines call this, so never change the arguments."""
    fails, passed, blocks = True, True, None
    try:
        fails = parse_on_regression(given["on_regression"]) == "fail"
        result = _compare(options_text, TaskFolder.of(uri), given, fails)
    except Exception as error:
        why = error if isinstance(error, MLDiagError) else describe_error(error)
        passed, lines = False, [f"nothing was compared. {why}"]
    else:
        lines = ["diagnostics are off, so nothing is compared"]
        if result is not None:
            lines = [*result.lines(), *(f"warning: {text}" for text in result.warnings), result.headline]
            passed, blocks = result.passed, list(_markdown(result))
    # KFP publishes only the log of a step that fails, so the log holds the whole report too.
    say(*lines[:-1], lines[-1] if passed or fails else f"warning: {lines[-1]}")
    write_bytes(Path(report), "\n\n".join(blocks or map(plain_text, lines)).encode() + b"\n")
    return int(fails and not passed)


def _compare(options_text: str, folder: TaskFolder, given: dict[str, Any], fails: bool) -> GateResult | None:
    """Return the comparison's result, or None if diagnostics are off."""
    settings, names = step_settings(Options.decode(options_text).settings, folder), given["names"]
    margins = parse_margins(given.get("slower"), given.get("more_memory"), given.get("worse"))
    if settings.disable:
        return None
    own, recorded = folder.task(settings.deployment, None), runs_of_pipeline_run(settings, folder, wait=False)
    step, runs = names[-1], instances_for(own, [r for r in recorded if r.task and r.task.task in names])
    # Running a pipeline again must not let a cached result through a gate that it has failed.
    if not runs and (runs := _newest_succeeded(settings.store, own, names)):
        say(f"{step} has no run now, as when it comes from the cache, so its newest run is judged")
    if runs:
        return run_gate(runs, settings, margins, given.get("baseline") or None, own.task if fails else None)
    known = ", ".join(sorted({run.task.task for run in recorded if run.task})) or "none"
    raise NotFoundError(
        f"{settings.store} has no run of the step {step!r} in this pipeline run; those that have one: "
        f"{known}. It must be instrumented, come before the gate, and use this store."
    )


def _newest_succeeded(store: str, gate: Task, names: Sequence[str]) -> list[Run]:
    tasks = [dataclasses.replace(gate, task=n, index=index) for n in names for index in {gate.index, None}]
    runs = [run for task in tasks for run in Lineage([store], task, task.task).runs(_RUNS_SEARCHED)]
    return sorted((run for run in runs if run.state == "succeeded"), key=lambda run: run.started_at)[-1:]


def _markdown(result: GateResult) -> Iterator[str]:
    passed = "The gate passed, but judged nothing" if result.judged_nothing else "The gate passed"
    yield f"## {passed if result.passed else 'Regression'}"
    yield from (f"**Warning:** {plain_text(text)}" for text in result.warnings)
    for judgement in result.judgements:
        yield f"### {link(title_of(judgement), result.link(judgement))}"
        yield f"**{plain_text(judgement.comparison.summary)}**"
        yield from map(plain_text, [*finding_lines(judgement), *judgement.comparison.notes])
        yield from map(_table, comparison_sections(judgement))


def _table(section: Section) -> str:
    rule = ["---"] * (len(section.headings) - section.figures) + ["---:"] * section.figures
    head, *rows = ([plain_text(cell[:200]) for cell in row] for row in (section.headings, *section.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
