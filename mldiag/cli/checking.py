"""``mldiag doctor``."""

from __future__ import annotations

import dataclasses
import sys

import click

from mldiag.cli import options, terminal
from mldiag.cli.reading import print_json


@click.command()
@click.option(
    "--python",
    type=click.Path(),
    default=sys.executable,
    metavar="PATH",
    help="The interpreter that trains, if it is another.",
)
@options.store
@options.as_json
def doctor(python: str, store: str | None, as_json: bool) -> None:
    """Check, from this machine, the store, the profilers, the viewers and the console's address."""
    from mldiag.cli.doctor import FAILED, run_checks

    findings = []
    for finding in run_checks(store, python):
        findings.append(finding)
        if not as_json:
            fix = [f"{'':19}{finding.fix}"] if finding.fix else []
            terminal.print_lines([f"{finding.state:8}{finding.check:11}{finding.detail}", *fix])
    if as_json:
        print_json([dataclasses.asdict(finding) for finding in findings])
    sys.exit(any(finding.state == FAILED for finding in findings))


COMMANDS = (doctor,)
