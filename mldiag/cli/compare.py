"""``mldiag compare``: compares a run with a baseline."""

from __future__ import annotations

import sys

import click

from mldiag.analysis.performance.baselines import Baselines
from mldiag.analysis.performance.report import comparison_lines
from mldiag.cli import options
from mldiag.cli.terminal import print_result, visible
from mldiag.model.margins import LAST_GOOD, parse_margins
from mldiag.probe.safety import say
from mldiag.settings import load_settings
from mldiag.store.catalog import open_store


@click.command()
@click.argument("references", metavar="[BASE] RUN", nargs=-1, required=True)
@click.option(
    "--fail-if-slower", metavar="10%", help="Exit 1 if a step (or a run without steps) is this much slower."
)
@click.option("--fail-if-more-memory", metavar="10%", help="Exit 1 if peak memory has grown this much.")
@click.option(
    "--fail-if-worse",
    metavar="METRIC=5%",
    multiple=True,
    help="Exit 1 if a metric's final value is this much worse.",
)
@options.store
@options.as_json
def compare(
    references: tuple[str, ...],
    fail_if_slower: str | None,
    fail_if_more_memory: str | None,
    fail_if_worse: tuple[str, ...],
    store: str | None,
    as_json: bool,
) -> None:
    """Say whether a run is slower than another, and why.

    BASE is a run, `pinned`, or `last-good`, which is the default.
    """
    if len(references) > 2:
        raise click.UsageError("Name a base and a run, or only a run.")
    margins = parse_margins(fail_if_slower, fail_if_more_memory, fail_if_worse)
    base, reference = (LAST_GOOD, *references)[-2:]
    run = open_store(store or None).run(reference)
    checked = Baselines(run, load_settings({"store": store})).judge(base, margins)
    print_result(as_json, checked.as_json(), comparison_lines(checked))
    if margins and checked.unjudged:
        say(*(visible(f"warning: {text}") for text in checked.unjudged))
    if not checked.passed:
        say(*(visible(f"failed: {c.name} {c.text}") for c in checked.checks if c.state == "failed"))
        sys.exit(1)
