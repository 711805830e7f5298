"""Routes for comparisons, baselines, goodput and a task's history."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from mldiag.analysis.performance.baselines import Baselines
from mldiag.analysis.performance.comparison import Comparison
from mldiag.analysis.performance.history import HistoryRun, history_run
from mldiag.analysis.performance.run_goodput import (
    PipelineRunGoodput,
    RunGoodput,
    pipeline_run_goodput,
    run_goodput,
)
from mldiag.console.request_context import Context, RequestContext, RunId, json_route
from mldiag.console.state import result_cache
from mldiag.model.links import from_url_segment
from mldiag.model.margins import LAST_GOOD
from mldiag.store.pipeline_runs import pipeline_run_around
from mldiag.store.read.follow import in_batches
from mldiag.store.run import Run

router = APIRouter(tags=["Performance"])

MAX_HISTORY_RUNS = 500
Base = Annotated[str, Query(max_length=3000, description="`last-good`, `pinned`, or a run as in the path.")]
Limit = Annotated[int, Query(ge=1, le=MAX_HISTORY_RUNS, description="How many runs to return.")]
Result = TypeVar("Result")

_AT_ONCE = 4
_RESULTS = result_cache(17_000)  # about 40 MB


class TaskHistory(BaseModel):
    """The recent runs of one task."""

    runs: list[HistoryRun] = Field(description="The newest first.")


class Pin(BaseModel):
    """Whether a run is its task's pinned baseline."""

    pinned: bool


class PerformanceReader:
    """Computes one run's comparison, goodput and history for a request. Its methods block.

    Baselines and histories cover only the run's own task, so the rights on the run apply to them too.
    """

    def __init__(self, context: RequestContext, run: Run) -> None:
        self._context, self._run = context, run
        self.baselines = Baselines(
            run, context.settings, lambda run_id: context.require_run(run_id).attempts[-1].run
        )

    @classmethod
    def of(cls, context: RequestContext, run_id: str, edit: bool = False) -> PerformanceReader:
        return cls(context, context.require_run(run_id, edit).attempts[-1].run)

    def goodput(self) -> RunGoodput:
        return self._each(self._goodput, "goodput", [self._run])[0]

    def pipeline_goodput(self) -> PipelineRunGoodput:
        settings = self._context.settings
        runs = pipeline_run_around(self._run, settings.store, settings.allowed_stores)
        return pipeline_run_goodput(self._each(self._goodput, "goodput", runs))

    def history(self, most: int) -> list[HistoryRun]:
        """Returns the runs of the same task, the newest first."""
        lineage = self.baselines.lineage
        runs = lineage.runs(most)
        return [
            dataclasses.replace(row, pinned=lineage.is_pinned(run), failed_gate=lineage.is_rejected(run))
            for run, row in zip(runs, self._each(history_run, "history", runs), strict=True)
        ]

    def _goodput(self, run: Run) -> RunGoodput:
        return run_goodput(run, None, self._context.settings.peak_tflops)

    def _each(self, work: Callable[[Run], Result], kind: str, runs: Sequence[Run]) -> list[Result]:
        """Applies ``work`` to each run. A run is read again only when it has changed."""

        def compute(run: Run) -> Result:
            key = (kind, run.store, run.id, run.state, max(status.heartbeat_at for status in run.writers()))
            return self._context.cached(_RESULTS, key, lambda: work(run))

        # A few at a time: a run of a million steps needs some hundred megabytes.
        files = self._run.source.files
        return [each for batch in in_batches(runs, _AT_ONCE) for each in files.each(compute, batch)]


@router.get("/runs/{run}/comparison", response_model=Comparison)
@json_route()
def get_comparison(context: Context, run: RunId, base: Base = LAST_GOOD) -> object:
    """Says whether the run is slower than a baseline, and why."""
    judgement = PerformanceReader.of(context, run).baselines.judge(from_url_segment(base))
    return judgement.comparison.as_json()


@router.get("/runs/{run}/goodput", response_model=RunGoodput)
@json_route()
def get_goodput(context: Context, run: RunId) -> object:
    """Says where the run's wall time went, over all attempts."""
    return PerformanceReader.of(context, run).goodput().as_json()


@router.get("/runs/{run}/pipeline-goodput", response_model=PipelineRunGoodput)
@json_route()
def get_pipeline_goodput(context: Context, run: RunId) -> object:
    """Says where the wall time of the run's whole pipeline run went."""
    return PerformanceReader.of(context, run).pipeline_goodput().as_json()


@router.get("/runs/{run}/history", response_model=TaskHistory)
@json_route()
def get_history(context: Context, run: RunId, limit: Limit = 50) -> object:
    """Lists the runs of the same task, or of the same name if the run belongs to no task."""
    runs = PerformanceReader.of(context, run).history(limit)
    return {"runs": [dataclasses.asdict(each) for each in runs]}


@router.post("/runs/{run}/pin", response_model=Pin)
@json_route("Writing to the store")
def pin(context: Context, run: RunId) -> object:
    """Makes the run its task's pinned baseline."""
    baselines = PerformanceReader.of(context, run, edit=True).baselines
    baselines.lineage.pin(baselines.run)
    return {"pinned": True}


@router.delete("/runs/{run}/pin", response_model=Pin)
@json_route("Writing to the store")
def unpin(context: Context, run: RunId) -> object:
    """Unpins the run, if it is pinned."""
    baselines = PerformanceReader.of(context, run, edit=True).baselines
    if baselines.lineage.is_pinned(baselines.run):
        baselines.lineage.unpin()
    return {"pinned": False}
