"""Options and arguments that several commands share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from mldiag.model.states import INCOMPLETE
from mldiag.probe.safety import say

if TYPE_CHECKING:
    from mldiag.store.run import Run

store = click.option("--store", metavar="URI", help="A folder, or a URL such as s3://bucket/folder.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print strict JSON and nothing else.")
attempt = click.option("--attempt", metavar="A", help="An attempt's id, or its number from 1.")
host = click.option("--host", metavar="H", help="Only this host.")
run = click.argument("reference", metavar="RUN")
runs = click.argument("references", metavar="RUN...", nargs=-1, required=True)


@contextlib.contextmanager
def opened_run(store: str | None, reference: str, log_metrics: bool = False) -> Iterator[Run]:
    """Opens the run that the RUN argument names, and afterwards warns of any data that it lacks.

    With ``log_metrics``, its last values include the log-based metrics as they are defined now.
    """
    from mldiag.store.catalog import open_store

    run = open_store(store or None).run(reference)
    if log_metrics:
        from mldiag.logs import LogMetrics, home_store_of
        from mldiag.logs.current import with_last_values

        run = with_last_values(run, LogMetrics(home_store_of(run)))
    try:
        yield run
    finally:
        say(*(f"warning: {problem}" for problem in run.problems))
        say(*(f"warning: {event['message']}" for event in run.events if event["kind"] == INCOMPLETE))
