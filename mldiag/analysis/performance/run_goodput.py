"""Reports the goodput of a run or a pipeline run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.analysis.performance.figures import Figures
from mldiag.analysis.performance.goodput import Goodput, goodput_of_many
from mldiag.analysis.performance.rates import Rates, StepWork
from mldiag.store.run import Run


@dataclass(frozen=True)
class RunGoodput(Goodput):
    """One run's goodput, with its throughput, TFLOPS and MFU."""

    id: str
    name: str
    queued_at: float
    rates: Rates


@dataclass(frozen=True)
class PipelineRunGoodput(Goodput):
    """The summed goodput of a pipeline run. Its wall time exceeds ``elapsed`` where runs overlapped."""

    elapsed: float
    runs: list[RunGoodput]


def run_goodput(run: Run, given: StepWork | None = None, peak_tflops: float | None = None) -> RunGoodput:
    figures = Figures(run, given, peak_tflops)
    own = {"id": run.id, "name": run.name, "queued_at": figures.queued_at, "rates": figures.rates()}
    return RunGoodput(**{**vars(figures.goodput), **own})


def pipeline_run_goodput(runs: Sequence[RunGoodput]) -> PipelineRunGoodput:
    whole = goodput_of_many([(run.queued_at, run) for run in runs])
    moments = [at for run in runs for at in (run.queued_at, run.queued_at + run.wall_time)] or [0.0]
    return PipelineRunGoodput(**vars(whole), elapsed=max(moments) - min(moments), runs=list(runs))
