"""``mldiag goodput``: shows where a run's time went."""

from __future__ import annotations

import click

import mldiag
from mldiag.analysis.performance import report
from mldiag.analysis.performance.sections import lines_of
from mldiag.cli import options
from mldiag.cli.terminal import print_result


@click.command()
@options.run
@click.option("--pipeline-run", is_flag=True, help="Report on the whole pipeline run.")
@click.option("--examples-per-step", metavar="N", type=float, help="Examples in a step, over all ranks.")
@click.option("--flops-per-step", metavar="N", type=float, help="FLOPs in a step, over all ranks.")
@click.option("--peak-tflops", metavar="N", type=float, help="The peak TFLOPS of one device.")
@click.option("--device-count", metavar="N", type=int, help="The number of devices that the run used.")
@options.store
@options.as_json
def goodput(
    reference: str, pipeline_run: bool, store: str | None, as_json: bool, **work: float | None
) -> None:
    """Show where a run's wall time went, and its throughput, TFLOPS and MFU."""
    if pipeline_run and any(value is not None for value in work.values()):
        raise click.UsageError(
            "These figures describe one run. Leave out --pipeline-run, or put them in each run's config."
        )
    with options.opened_run(store, reference) as run:
        if pipeline_run:
            whole = mldiag.pipeline_goodput(run, store or None)
            sections = [report.goodput_section(whole), report.runs_section(whole.runs)]
            data = whole.as_json()
            lines = [report.describe_goodput(whole), *whole.notes, *lines_of(sections)]
        else:
            found = mldiag.goodput(run, store or None, **work)  # type: ignore[arg-type]
            sections = [report.goodput_section(found), report.rates_section(found.rates)]
            data = found.as_json()
            lines = [report.describe_goodput(found), *found.notes, *lines_of(sections)]
            lines += ["", missing] if (missing := report.missing_for(found.rates)) else []
        print_result(as_json, data, lines)
