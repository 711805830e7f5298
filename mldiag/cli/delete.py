"""``mldiag delete``: takes runs out of every list, until they are restored or ``mldiag gc`` removes them."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from mldiag._store import open_store
from mldiag.cli import options
from mldiag.cli.terminal import print_result, visible
from mldiag.model.errors import SettingError
from mldiag.probe.safety import say
from mldiag.store.deleting import Outcome
from mldiag.store.run import Run


@click.command()
@options.runs
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.store
@options.as_json
def delete(references: tuple[str, ...], yes: bool, store: str | None, as_json: bool) -> None:
    """Delete runs with their child runs. They can be restored for a week."""
    opened = open_store(store or None)
    runs = list({run.id: run for run in map(opened.run, references)}.values())
    if not yes:
        _confirm(runs)
    outcome = opened.set_deleted(runs, True)
    advice = ["`mldiag restore RUN` brings a run back for a week. After that, `mldiag gc` removes it."]
    report(runs, outcome, "deleted", as_json, advice if outcome.changed else [])


def _confirm(runs: Sequence[Run]) -> None:
    if not sys.stdin.isatty():
        raise SettingError("Nothing is deleted, because there is no terminal to ask on. Add --yes.")
    for run in runs:
        children = f", with its child runs ({len(run.children)})" if run.children else ""
        click.echo(visible(f"{run.id} {run.name}{children}"), err=True)
    click.confirm(f"Delete {'this run' if len(runs) == 1 else 'these runs'}?", abort=True, err=True)


def report(
    given: Sequence[Run], outcome: Outcome, verb: str, as_json: bool, more: Sequence[str] = ()
) -> None:
    """Prints what a deletion or a restoration has done, and exits with 1 if any run was refused."""
    refused = [{"id": run.id, "name": run.name, "message": why} for run, why in outcome.refused]
    answered = {run.id for run in outcome.changed} | {run.id for run, _ in outcome.refused}
    print_result(
        as_json,
        {"changed": [run.id for run in outcome.changed], "refused": refused},
        [*(f"{verb} {run.id} {run.name}" for run in outcome.changed), *more],
    )
    already = "is already deleted" if verb == "deleted" else "is not deleted"
    say(*(visible(f"run {run.id} ({run.name}) {already}") for run in given if run.id not in answered))
    say(*(visible(f"run {run.id} ({run.name}) is not {verb}. {why}") for run, why in outcome.refused))
    if refused:
        sys.exit(1)
