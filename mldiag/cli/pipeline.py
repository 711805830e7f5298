"""``mldiag pipeline``: shows a whole pipeline run, and what in it needs attention."""

from __future__ import annotations

import time
from collections.abc import Iterator

import click

from mldiag.analysis.performance.sections import seconds_text
from mldiag.analysis.pipelines.attention import state_text
from mldiag.analysis.pipelines.plans import plan_outcomes
from mldiag.analysis.pipelines.reader import read_pipeline_run
from mldiag.analysis.pipelines.values import PipelineRun, PipelineTask
from mldiag.cli import options
from mldiag.cli.terminal import clock_text, print_json, print_lines, print_table
from mldiag.model.findings import KINDS
from mldiag.probe.safety import say
from mldiag.settings import load_settings

_HEADINGS = (
    *("id", "task", "state", "tries", "duration", "step time"),
    *("against last good", "profiles", "alerts", "first finding"),
)


@click.command()
@options.run
@options.store
@options.as_json
def pipeline(reference: str, store: str | None, as_json: bool) -> None:
    """Show the pipeline run that RUN belongs to: what needs attention, and each task."""
    with options.opened_run(store, reference) as run:
        found = read_pipeline_run(run, load_settings({"store": store} if store else None))
    say(*(f"warning: {problem}" for problem in found.problems if problem not in run.problems))
    if as_json:
        print_json(found.as_json())
        return
    print_lines([f"{found.pipeline} / {found.pipeline_run}", found.summary, "", *_attention(found), ""])
    print_table(_HEADINGS, list(map(_row, found.tasks)))
    print_lines(["", "Profiles:"])
    print_lines(f"- {each.subject}: {each.text}" for each in plan_outcomes(found.tasks))


def _attention(found: PipelineRun) -> Iterator[str]:
    yield "Needs attention:" if found.attention else "Nothing needs attention."
    yield from (f"- {concern.text}" for concern in found.attention)


def _row(task: PipelineTask) -> list[object]:
    return [
        task.run_id,
        task.title,
        state_text(task.state) + (f" ({task.cause})" if task.cause else ""),
        len(task.tries),
        clock_text(task.seconds_run(time.time())),
        task.step_time and seconds_text(task.step_time),
        task.speed and task.speed.text,
        task.profiles,
        len(task.alerts),
        KINDS[task.findings[0].kind] if task.findings else None,
    ]
