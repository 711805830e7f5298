"""``mldiag runs``: lists the runs of a store."""

from __future__ import annotations

from collections.abc import Sequence

import click

from mldiag.cli import options
from mldiag.cli.metric_text import main_metric, value_text
from mldiag.cli.run_json import overview
from mldiag.cli.terminal import date_text, duration_text, print_json, print_lines, print_table
from mldiag.logs.current import each_with_last_values
from mldiag.model.config_sources import flat_settings
from mldiag.model.labels import labels_by_name
from mldiag.model.names import STEP_TIME
from mldiag.probe.safety import say
from mldiag.store.catalog import open_store
from mldiag.store.run import Run

_LONGEST_NOTE = 40
_MOST_LABELLED = 200  # each config costs a request


@click.command()
@click.option("--limit", type=click.IntRange(min=1), help="List at most this many runs.")
@click.option(
    "--tag", "tags", metavar="T", multiple=True, help="Only runs with this tag. It can be repeated."
)
@click.option("--deleted", is_flag=True, help="List the deleted runs, which can still be restored.")
@options.store
@options.as_json
def runs(limit: int | None, tags: tuple[str, ...], deleted: bool, store: str | None, as_json: bool) -> None:
    """List runs, the most recently started first."""
    opened = open_store(store or None)
    found = each_with_last_values(opened.runs(tags=tags, deleted=deleted)[:limit], opened.location)
    if as_json:
        print_json([overview(run) for run in found])
    elif found:
        _print_runs(found)
    elif tags or deleted:
        kind = "deleted runs" if deleted else "runs"
        say(f"{opened.location} has no {kind}{' with those tags' if tags else ''}.")
    else:
        say(f"{opened.location} has no runs yet. Start one with `mldiag run -- python train.py`.")
    say(*(f"warning: {problem}" for problem in opened.problems))


def _print_runs(runs: Sequence[Run]) -> None:
    columns: dict[str, Sequence[object]] = {
        "id": [run.id for run in runs],
        "name": [run.name for run in runs],
        **({"label": labels} if any(labels := _labels(runs)) else {}),
        "state": [run.state for run in runs],
        "started": [date_text(run.started_at) for run in runs],
        "took": [duration_text(run.attempts[-1]) for run in runs],
        "step": [f"{run.step}*" if run.step_note and run.step is not None else run.step for run in runs],
    }
    optional: dict[str, Sequence[object]] = {
        "step time": [_step_time(run) for run in runs],
        "last": [main_metric(run) for run in runs],
        "parent": [run.parent for run in runs],
        "deleted": [run.deleted_at and date_text(run.deleted_at) for run in runs],
        "tags": [", ".join(run.tags) for run in runs],
        "note": [_start_of(run.note) for run in runs],
    }
    columns |= {heading: cells for heading, cells in optional.items() if any(cells)}
    print_table(list(columns), list(zip(*columns.values(), strict=True)))
    print_lines(f"* {run.id}: {run.step_note}" for run in runs if run.step_note)


def _labels(runs: Sequence[Run]) -> list[str]:
    """Labels the first runs by the config in which they differ from the others of their name among them."""
    first = runs[:_MOST_LABELLED]
    configs = first[0].source.files.each(lambda run: dict(flat_settings(run.config)), first)
    labels = labels_by_name([run.name for run in first], configs)
    return [
        label if run.name == run.recorded_name else "" for run, label in zip(first, labels, strict=True)
    ] + [""] * len(runs[_MOST_LABELLED:])


def _start_of(note: str) -> str:
    line = " ".join(note.split())
    return line if len(line) <= _LONGEST_NOTE else line[: _LONGEST_NOTE - 1] + "…"


def _step_time(run: Run) -> str | None:
    return value_text(STEP_TIME, run.last_metrics[STEP_TIME]) if STEP_TIME in run.last_metrics else None
