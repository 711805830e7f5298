"""``mldiag compare``, ``baseline`` and ``goodput``."""

from __future__ import annotations

import sys

import click

from mldiag.cli import options, terminal
from mldiag.cli.reading import opened_run, print_json
from mldiag.model.margins import LAST_GOOD, parse_margins
from mldiag.probe.safety import say
from mldiag.settings import load_settings


@click.command()
@click.argument("references", metavar="[BASE] RUN", nargs=-1, required=True)
@click.option(
    "--fail-if-slower", metavar="10%", help="Exit 1 if its steps, or else the run, take that much longer."
)
@click.option("--fail-if-more-memory", metavar="10%", help="The same for its peak memory.")
@click.option("--fail-if-worse", metavar="METRIC=5%", multiple=True, help="The same for a final metric.")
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
    from mldiag.analysis.performance.baselines import Baselines
    from mldiag.analysis.performance.report import judgement_lines
    from mldiag.store.catalog import open_store

    if len(references) > 2:
        raise click.UsageError("Name a base and a run, or only a run.")
    margins = parse_margins(fail_if_slower, fail_if_more_memory, fail_if_worse)
    base, reference = (LAST_GOOD, *references)[-2:]
    run = open_store(store or None).run(reference)
    judgement = Baselines(run, load_settings({"store": store})).judge(base, margins)
    if as_json:
        print_json(judgement.as_json())
    else:
        terminal.print_lines(judgement_lines(judgement))
    if margins and judgement.unjudged:
        say(*(terminal.visible(f"warning: {text}") for text in judgement.unjudged))
    if not judgement.passed:
        say(
            *(terminal.visible(f"failed: {c.name} {c.text}") for c in judgement.checks if c.state == "failed")
        )
        sys.exit(1)


@click.command()
@click.argument("action", type=click.Choice(["pin", "unpin", "show"]))
@options.run
@options.store
@options.as_json
def baseline(action: str, reference: str, store: str | None, as_json: bool) -> None:
    """Pin a run as its task's baseline, unpin that task's, or show its baselines."""
    from mldiag.analysis.performance.baselines import Baselines

    with opened_run(store, reference) as run:
        lineage = Baselines(run, load_settings({"store": store})).lineage
        if action == "pin":
            lineage.pin(run)
        elif action == "unpin":
            lineage.unpin()
        found = {"pinned": lineage.pinned(), "last_good": next(lineage.good_runs_before(run), None)}
        ids = {name: each and each.id for name, each in found.items()}
        if as_json:
            print_json(ids)
        else:
            terminal.print_lines([f"pinned baseline of {run.name}: {ids['pinned'] or 'none'}"])
            terminal.print_lines([f"last good run before {run.id}: {ids['last_good'] or 'none'}"])


@click.command()
@options.run
@click.option("--pipeline-run", is_flag=True, help="Of the whole pipeline run that it belongs to.")
@click.option("--examples-per-step", metavar="N", type=float, help="Over all ranks.")
@click.option("--flops-per-step", metavar="N", type=float, help="Over all ranks.")
@click.option("--peak-tflops", metavar="N", type=float, help="Of one device.")
@click.option("--device-count", metavar="N", type=int)
@options.store
@options.as_json
def goodput(
    reference: str, pipeline_run: bool, store: str | None, as_json: bool, **work: float | None
) -> None:
    """Show where a run's wall time went, and its throughput, TFLOPS and MFU."""
    import mldiag
    from mldiag.analysis.performance import report

    if pipeline_run and any(value is not None for value in work.values()):
        raise click.UsageError(
            "A step's work is one run's. Leave out --pipeline-run, or put it in the config."
        )
    with opened_run(store, reference) as run:
        if pipeline_run:
            whole = mldiag.pipeline_goodput(run, store or None)
            sections = [report.goodput_section(whole), report.runs_section(whole.runs)]
            data, lines = (
                whole.as_json(),
                [report.describe_goodput(whole), *whole.notes, *report.lines_of(sections)],
            )
        else:
            found = mldiag.goodput(run, store or None, **work)  # type: ignore[arg-type]
            sections = [report.goodput_section(found), report.rates_section(found.rates)]
            data, lines = (
                found.as_json(),
                [report.describe_goodput(found), *found.notes, *report.lines_of(sections)],
            )
            lines += ["", missing] if (missing := report.missing_for(found.rates)) else []
        if as_json:
            print_json(data)
        else:
            terminal.print_lines(lines)


COMMANDS = (compare, baseline, goodput)
