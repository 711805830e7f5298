"""Comparisons, baselines, goodput and a task's history."""

from __future__ import annotations

import dataclasses
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from mldiag.analysis.performance.accounts import PipelineRunGoodput, RunGoodput
from mldiag.analysis.performance.comparison import Comparison
from mldiag.analysis.performance.history import HistoryRun
from mldiag.console.performance import MOST_RUNS, Performance
from mldiag.console.rendering import as_json
from mldiag.console.request_context import RunId, Visiting
from mldiag.model.links import from_url_segment
from mldiag.model.margins import LAST_GOOD

router = APIRouter(tags=["Performance"])

Base = Annotated[str, Query(max_length=3000, description="`last-good`, `pinned`, or a run as in the path.")]
Limit = Annotated[int, Query(ge=1, le=MOST_RUNS, description="How many runs to give.")]


class TaskHistory(BaseModel):
    runs: list[HistoryRun] = Field(description="The newest first.")


class Pin(BaseModel):
    pinned: bool


@router.get("/runs/{run}/comparison", response_model=Comparison)
async def get_comparison(visit: Visiting, run: RunId, base: Base = LAST_GOOD) -> Response:
    """Whether it is slower than a baseline, and why."""
    judgement = await visit.patiently(
        lambda: Performance.of(visit, run).baselines.judge(from_url_segment(base))
    )
    return as_json(judgement.comparison.as_json())


@router.get("/runs/{run}/goodput", response_model=RunGoodput)
async def get_goodput(visit: Visiting, run: RunId) -> Response:
    """Where its wall time went, over all attempts."""
    return as_json(await visit.patiently(lambda: Performance.of(visit, run).goodput().as_json()))


@router.get("/runs/{run}/pipeline-goodput", response_model=PipelineRunGoodput)
async def get_pipeline_goodput(visit: Visiting, run: RunId) -> Response:
    """The same for the pipeline run that it belongs to."""
    return as_json(await visit.patiently(lambda: Performance.of(visit, run).pipeline_goodput().as_json()))


@router.get("/runs/{run}/history", response_model=TaskHistory)
async def get_history(visit: Visiting, run: RunId, limit: Limit = 50) -> Response:
    """The runs of its task, or of its name if it belongs to none."""
    runs = await visit.patiently(lambda: Performance.of(visit, run).history(limit))
    return as_json({"runs": [dataclasses.asdict(each) for each in runs]})


@router.post("/runs/{run}/pin", response_model=Pin)
async def pin(visit: Visiting, run: RunId) -> Response:
    """Makes it its task's pinned baseline."""

    def work() -> None:
        baselines = Performance.of(visit, run, edit=True).baselines
        baselines.lineage.pin(baselines.run)

    await visit.patiently(work, "Writing to the store")
    return as_json({"pinned": True})


@router.delete("/runs/{run}/pin", response_model=Pin)
async def unpin(visit: Visiting, run: RunId) -> Response:
    """Unpins it, if it is pinned."""

    def work() -> None:
        baselines = Performance.of(visit, run, edit=True).baselines
        if baselines.lineage.is_pinned(baselines.run):
            baselines.lineage.unpin()

    await visit.patiently(work, "Writing to the store")
    return as_json({"pinned": False})
