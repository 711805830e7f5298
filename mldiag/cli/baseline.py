"""``mldiag baseline``: pins and shows a task's baselines."""

from __future__ import annotations

import click

from mldiag.analysis.performance.baselines import Baselines
from mldiag.cli import options
from mldiag.cli.terminal import print_result
from mldiag.settings import load_settings


@click.command()
@click.argument("action", type=click.Choice(["pin", "unpin", "show"]))
@options.run
@options.store
@options.as_json
def baseline(action: str, reference: str, store: str | None, as_json: bool) -> None:
    """Pin a run as its task's baseline, remove the pin, or show the task's baselines."""
    with options.opened_run(store, reference) as run:
        lineage = Baselines(run, load_settings({"store": store})).lineage
        if action == "pin":
            lineage.pin(run)
        elif action == "unpin":
            lineage.unpin()
        found = {"pinned": lineage.pinned(), "last_good": next(lineage.good_runs_before(run), None)}
        ids = {name: each and each.id for name, each in found.items()}
        lines = [
            f"pinned baseline of {run.name}: {ids['pinned'] or 'none'}",
            f"last good run before {run.id}: {ids['last_good'] or 'none'}",
        ]
        print_result(as_json, ids, lines)
