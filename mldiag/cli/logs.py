"""``mldiag logs``."""

from __future__ import annotations

import click

from mldiag.cli import options, terminal
from mldiag.cli.reading import opened_run, print_json


@click.command()
@options.run
@click.option("--tail", type=click.IntRange(min=1), metavar="N", help="Only the last N lines.")
@options.host
@options.attempt
@options.store
@options.as_json
def logs(
    reference: str, tail: int | None, host: str | None, attempt: str | None, store: str | None, as_json: bool
) -> None:
    """Print a run's output; by default, that of its last attempt."""
    from collections import deque

    with opened_run(store, reference) as run:
        found = run.logs(attempt=attempt, host=host)
        lines = iter(deque(found, maxlen=tail)) if tail else found
        if as_json:
            print_json([line._asdict() for line in lines], indent=None)
        else:
            several = host is None and len(run.attempt(attempt).hosts) > 1
            terminal.print_lines(f"[{line.host}] {line.text}" if several else line.text for line in lines)


COMMANDS = (logs,)
