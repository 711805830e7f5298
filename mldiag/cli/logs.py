"""``mldiag logs`` and ``mldiag log-metrics``."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import click

from mldiag.cli import options, terminal
from mldiag.cli.log_filter import filter_flags, filter_of
from mldiag.cli.reading import opened_run, print_json
from mldiag.model import jsontext
from mldiag.probe.safety import say

if TYPE_CHECKING:
    from mldiag.logs import Definition, Entry, Explorer, Filter
    from mldiag.store.run import Run

_PLAIN_KEYS = ("time", "host", "stream", "text")


@click.command()
@options.run
@click.option("--tail", type=click.IntRange(min=1), metavar="N", help="Only the last N lines.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the attempt ends. With --json, a line each.")
@filter_flags
@options.attempt
@options.store
@options.as_json
def logs(
    reference: str,
    tail: int | None,
    follow: bool,
    attempt: str | None,
    store: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Print a run's output, metrics or events; by default, the output of its last attempt."""

    from mldiag.logs import Explorer, Filter
    from mldiag.logs.entries import as_lines

    wanted = filter_of(flags)
    plain = wanted == Filter(host=wanted.host)

    def as_data(entry: Entry) -> dict[str, Any]:
        return {key: getattr(entry, key) for key in (_PLAIN_KEYS if plain else entry._fields)}

    def show(entries: Iterable[Entry], of: Run) -> None:
        if as_json and follow:
            terminal.print_lines(jsontext.dumps(as_data(entry)) for entry in entries)
        elif as_json:
            print_json([as_data(entry) for entry in entries], indent=None)
        else:
            terminal.print_lines(as_lines(entries, several_hosts(of)))

    def several_hosts(of: Run) -> bool:
        return wanted.host is None and len(of.attempt(attempt).hosts) > 1

    with opened_run(store, reference) as run:
        if follow:
            attempt = run.attempt(attempt).id  # a retry does not take over
            with contextlib.suppress(KeyboardInterrupt):
                for entries, current in _followed(run, attempt, wanted, tail):
                    show(entries, current)
        elif plain:  # it needs no steps or severities, and is quicker without
            found = run.logs(attempt=attempt, host=wanted.host)
            lines, several = (
                run.last_lines(tail, attempt=attempt, host=wanted.host) if tail else found,
                several_hosts(run),
            )
            if as_json:
                print_json([line._asdict() for line in lines], indent=None)
            else:
                terminal.print_lines(f"[{line.host}] {line.text}" if several else line.text for line in lines)
        else:
            explorer = Explorer(run, attempt, wanted)
            show(_last(explorer, tail)[0] if tail else explorer.entries(), run)


def _last(explorer: Explorer, count: int) -> tuple[list[Entry], str]:
    """And the cursor after them."""
    page = explorer.page("end", backward=True, limit=count)
    entries, after = page.entries, page.after
    while page.more and len(entries) < count:
        page = explorer.page(page.before, backward=True, limit=count - len(entries))
        entries = page.entries + entries
    return entries, after


def _followed(run: Run, attempt: str, wanted: Filter, tail: int | None) -> Iterator[tuple[list[Entry], Run]]:
    from mldiag.logs import Explorer
    from mldiag.model.errors import StoreError
    from mldiag.store.catalog import read_run

    cursor, problems, failing = "start", run.problems, False
    explorer: Explorer | None = Explorer(run, attempt, wanted)
    if explorer and tail:
        entries, cursor = _last(explorer, tail)
        yield entries, run
    while True:
        try:
            if explorer is None:
                run = read_run(run.source.files, run.id) or run
                explorer = Explorer(run, attempt, wanted)
            page = explorer.page(cursor, limit=5000)
        except StoreError as error:
            if not failing:
                say(f"warning: {error}. Trying again.")
            failing = True
        else:
            cursor, failing = page.after, False
            yield page.entries, run
            if page.more:
                continue
            problems.extend(each for each in explorer.problems if each not in problems)
            if all(host.state != "running" for host in run.attempt(attempt).hosts):
                return
        explorer = None
        time.sleep(0.5 if run.source.files.is_local else 10)


@click.group("log-metrics")
def log_metrics() -> None:
    """Metrics that are taken from a run's log. `mldiag metrics RUN log/NAME` prints their points."""


@log_metrics.command()
@options.run
@click.argument("metric")
@click.option("--number-after", metavar="WORD", help="Take the number after this word. Without it, count.")
@click.option("--step-after", metavar="WORD", default="step", help="The word before a line's step: step.")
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
    from mldiag.logs import Definition, LogMetrics, home_store_of
    from mldiag.logs.definitions import full_name, plain_word
    from mldiag.settings import local_user

    author = local_user()
    number = None if number_after is None else plain_word(number_after)
    wanted = Definition(full_name(metric), filter_of(flags), number, plain_word(step_after), scope, author)
    with opened_run(store, reference) as run:
        metrics = LogMetrics(home_store_of(run))
        saved = metrics.definitions.save([run], wanted)
        if as_json:
            print_json(saved.as_data())
        else:
            count = len(metrics.series([run], saved.name))
            say(f"saved {saved.name}. It has {count:,} point{'' if count == 1 else 's'} in run {run.id}.")


@log_metrics.command("list")
@options.run
@options.store
@options.as_json
def list_(reference: str, store: str | None, as_json: bool) -> None:
    """List those that apply to a run."""
    from mldiag.logs import LogMetrics, home_store_of

    with opened_run(store, reference) as run:
        found, problems = LogMetrics(home_store_of(run)).definitions.of([run])
        run.problems.extend(problems)
        if as_json:
            print_json([each.as_data() for each in found])
        elif found:
            terminal.print_lines(map(_described, found))
        else:
            say(f"run {run.id} has no log-based metrics. `mldiag log-metrics add` saves one.")


@log_metrics.command()
@options.run
@click.argument("metric")
@options.store
@options.as_json
def delete(reference: str, metric: str, store: str | None, as_json: bool) -> None:
    """Delete one, for every run in its scope."""
    from mldiag.logs import LogMetrics, home_store_of
    from mldiag.logs.definitions import full_name

    with opened_run(store, reference) as run:
        gone = LogMetrics(home_store_of(run)).definitions.delete([run], full_name(metric))
        if as_json:
            print_json(gone.as_data())
        else:
            say(f"deleted {gone.name}.")


def _described(definition: Definition) -> str:
    fields = {
        key: value for key, value in definition.as_data()["filter"].items() if value not in (None, "", ())
    }
    taken = f"the number after {definition.number_after!r}" if definition.number_after else "a count"
    return "\t".join(
        [definition.name, definition.scope, taken, jsontext.dumps(fields) if fields else ""]
    ).rstrip()


COMMANDS = (logs, log_metrics)
