"""``mldiag log-metrics``: manages the metrics that are taken from a run's log."""

from __future__ import annotations

from typing import Any, Literal

import click

from mldiag.cli import options
from mldiag.cli.log_options import filter_flags, filter_of
from mldiag.cli.terminal import print_json, print_lines
from mldiag.logs import Definition, LogMetrics, home_store_of
from mldiag.logs.current import announce_change
from mldiag.logs.definitions import full_name, plain_word
from mldiag.model import jsontext
from mldiag.model.wording import counted
from mldiag.probe.safety import say
from mldiag.settings import local_user


@click.group("log-metrics")
def log_metrics() -> None:
    """Manage the metrics that are taken from a log. `mldiag metrics RUN log/NAME` prints their points."""


@log_metrics.command()
@options.run
@click.argument("metric")
@click.option("--number-after", metavar="WORD", help="Take the number after this word. Without it, count.")
@click.option("--step-after", metavar="WORD", default="step", help="The word before a line's step number.")
@click.option(
    "--scope",
    type=click.Choice(["run", "task"]),
    default="run",
    help="This run (the default), or every run of its task or, outside a pipeline, of its name.",
)
@filter_flags
@options.store
@options.as_json
def add(
    reference: str,
    metric: str,
    number_after: str | None,
    step_after: str,
    scope: Literal["run", "task"],
    store: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Save a filter as the metric log/METRIC."""
    author = local_user()
    number = None if number_after is None else plain_word(number_after)
    wanted = Definition(full_name(metric), filter_of(flags), number, plain_word(step_after), scope, author)
    with options.opened_run(store, reference) as run:
        metrics = LogMetrics(home := home_store_of(run))
        saved = metrics.definitions.save([run], wanted)
        announce_change(run, saved, home, [run.store])
        if as_json:
            print_json(saved.as_data())
        else:
            count = len(metrics.series([run], saved.name))
            say(f"saved {saved.name}. It has {counted(count, 'point')} in run {run.id}.")


@log_metrics.command("list")
@options.run
@options.store
@options.as_json
def list_(reference: str, store: str | None, as_json: bool) -> None:
    """List the log-based metrics that apply to a run."""
    with options.opened_run(store, reference) as run:
        found, problems = LogMetrics(home_store_of(run)).definitions.of([run])
        run.problems.extend(problems)
        if as_json:
            print_json([each.as_data() for each in found])
        elif found:
            print_lines(map(_describe, found))
        else:
            say(f"run {run.id} has no log-based metrics. `mldiag log-metrics add` saves one.")


@log_metrics.command()
@options.run
@click.argument("metric")
@options.store
@options.as_json
def delete(reference: str, metric: str, store: str | None, as_json: bool) -> None:
    """Delete a log-based metric, for every run in its scope."""
    with options.opened_run(store, reference) as run:
        gone = LogMetrics(home := home_store_of(run)).definitions.delete([run], full_name(metric))
        announce_change(run, gone, home, [run.store])
        if as_json:
            print_json(gone.as_data())
        else:
            say(f"deleted {gone.name}.")


def _describe(definition: Definition) -> str:
    fields = {
        key: value for key, value in definition.as_data()["filter"].items() if value not in (None, "", ())
    }
    taken = f"the number after {definition.number_after!r}" if definition.number_after else "a count"
    return "\t".join(
        [definition.name, definition.scope, taken, jsontext.dumps(fields) if fields else ""]
    ).rstrip()
