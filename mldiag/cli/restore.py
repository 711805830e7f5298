"""``mldiag restore``: brings deleted runs back."""

from __future__ import annotations

import click

from mldiag._store import open_store
from mldiag.cli import options
from mldiag.cli.delete import report


@click.command()
@options.runs
@options.store
@options.as_json
def restore(references: tuple[str, ...], store: str | None, as_json: bool) -> None:
    """Restore deleted runs. `mldiag runs --deleted` lists them."""
    opened = open_store(store or None)
    runs = [opened.run(reference, deleted=True) for reference in references]
    report(runs, opened.set_deleted(runs, False), "restored", as_json)
