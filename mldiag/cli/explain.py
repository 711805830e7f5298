"""``mldiag explain``: says why a run, or the job that wrote some traces, is slow."""

from __future__ import annotations

import dataclasses

import click

from mldiag.analysis.performance.explanation_report import explanation_lines
from mldiag.cli import options
from mldiag.cli.terminal import print_result


@click.command()
@click.argument("arguments", metavar="[RUN]", nargs=-1)
@click.option(
    "--trace",
    "traces",
    metavar="FILE...",
    multiple=True,
    help="PyTorch or XPlane traces to explain without a run, one for each rank.",
)
@options.attempt
@options.store
@options.as_json
def explain(
    arguments: tuple[str, ...], traces: tuple[str, ...], attempt: str | None, store: str | None, as_json: bool
) -> None:
    """Say why a run is slow, and what to change."""
    # Each branch imports only its own reader, since a trace needs no store.
    if traces:
        from mldiag.analysis.findings.trace_files import explain_trace_files

        if attempt is not None:
            raise click.UsageError("--attempt chooses an attempt of a run, so it does not go with --trace.")
        # An option takes one value, so the rest of `--trace a b c` or of a shell's glob arrive as arguments.
        found = explain_trace_files([*traces, *arguments])
    elif len(arguments) == 1:
        from mldiag.analysis.findings.stored import explain_run

        with options.opened_run(store, arguments[0]) as run:
            found = explain_run(run, attempt)
    else:
        raise click.UsageError("Name one run, such as `latest`, or traces with --trace FILE...")
    print_result(as_json, dataclasses.asdict(found), explanation_lines(found))
