"""``mldiag export``: writes metrics or runs as a table."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from mldiag.cli import options
from mldiag.cli.output_file import write_file
from mldiag.export import formats, tables
from mldiag.export.run_table import runs_table
from mldiag.logs import LogMetrics, home_store_of
from mldiag.logs.current import each_with_last_values
from mldiag.probe.safety import say
from mldiag.store.catalog import open_store
from mldiag.store.snapshot import snapshot

_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet", ".pq": "parquet"}


@click.command()
@click.argument("references", metavar="[RUN]...", nargs=-1)
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="By default, standard output.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "jsonl", "parquet"], case_sensitive=False),
    help="By default the format that the file's name implies, or CSV.",
)
@click.option("--runs", "per_run", is_flag=True, help="Write one row per run. Without RUN, all runs.")
@click.option("--config", "with_config", is_flag=True, help="Add the run's config to each point's row.")
@click.option(
    "--spreadsheet", is_flag=True, help="Write CSV for a spreadsheet, in which text such as 1.10 stays text."
)
@click.option(
    "--metric", "names", metavar="NAME", multiple=True, help="Only this metric. It may be repeated."
)
@click.option("--rank", type=click.IntRange(min=0), help="Only this rank. By default, all.")
@options.host
@options.attempt
@options.store
def export(
    references: tuple[str, ...],
    output: str | None,
    form: str | None,
    per_run: bool,
    with_config: bool,
    spreadsheet: bool,
    names: tuple[str, ...],
    rank: int | None,
    host: str | None,
    attempt: str | None,
    store: str | None,
) -> None:
    """Write metrics as CSV, JSON Lines or Parquet: mldiag export latest -o metrics.csv"""
    selection = tables.Selection(names, rank, host, attempt)
    if per_run and selection != tables.Selection():
        raise click.UsageError("--runs takes none of --metric, --rank, --host and --attempt.")
    if not (references or per_run):
        raise click.UsageError("Name a run, such as `latest`, or give --runs for a table of all runs.")
    target = None if output in (None, "-") else Path(str(output))
    form = _format_of(form, target)
    formats.check_available(form)
    opened = open_store(store or None)
    runs = list({run.id: run for run in map(opened.run, references)}.values()) or opened.runs()
    runs = each_with_last_values(runs, opened.location)
    if per_run:
        table = runs_table(runs)
    else:
        table = tables.points_table(
            (snapshot([run]) for run in runs), selection, lambda run: LogMetrics(home_store_of(run))
        )
        table = tables.with_config(table, runs) if with_config else table
    write_file(formats.encode(table, form, spreadsheet), target)
    problems = [*([] if references else opened.problems), *(each for run in runs for each in run.problems)]
    say(*(f"warning: {problem}" for problem in dict.fromkeys(problems)))


def _format_of(given: str | None, target: Path | None) -> str:
    form = given or (_SUFFIXES.get(target.suffix.lower()) if target else "csv")
    if form is None:
        raise click.UsageError(f"End the name {target} in .csv, .jsonl or .parquet, or give --format.")
    if form == "parquet" and target is None and sys.stdout.isatty():
        raise click.UsageError("Parquet is not text. Name a file with -o.")
    return form
