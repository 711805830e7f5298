"""``mldiag edit``: renames, annotates and tags a run."""

from __future__ import annotations

import click

from mldiag._store import open_store
from mldiag.cli import options
from mldiag.cli.run_json import overview
from mldiag.cli.terminal import print_facts, print_json, print_note
from mldiag.probe.safety import say


@click.command()
@options.run
@click.option("--name", metavar="N", help="The new name. An empty one restores the recorded name.")
@click.option("--note", metavar="T", help="Replaces the note. An empty one removes it.")
@click.option("--tag", "add_tags", metavar="T", multiple=True, help="Add this tag. It can be repeated.")
@click.option("--untag", "remove_tags", metavar="T", multiple=True, help="Remove this tag.")
@options.store
@options.as_json
def edit(
    reference: str,
    name: str | None,
    note: str | None,
    add_tags: tuple[str, ...],
    remove_tags: tuple[str, ...],
    store: str | None,
    as_json: bool,
) -> None:
    """Rename a run, write its note, or add and remove tags."""
    if name is None and note is None and not (add_tags or remove_tags):
        raise click.UsageError("Say what to change, with --name, --note, --tag or --untag.")
    opened = open_store(store or None)
    run = opened.edit(reference, name=name, note=note, add_tags=add_tags, remove_tags=remove_tags)
    if as_json:
        print_json(overview(run))
    else:
        print_facts({"run": run.id, "name": run.name, "tags": ", ".join(run.tags)})
        print_note(run.note)
    say(*(f"warning: {problem}" for problem in run.problems))
