"""A run's comparison, its goodput, and its task's history."""

from __future__ import annotations

import dataclasses
from typing import Any

from fastapi import APIRouter, Response

from mldiag.analysis.performance import report
from mldiag.analysis.performance.goodput import PARTS
from mldiag.console.api.performance import Base, Limit
from mldiag.console.pages.run_tab import run_tab
from mldiag.console.performance import MOST_RUNS, Performance
from mldiag.console.request_context import Visiting
from mldiag.model.links import from_url_segment
from mldiag.model.margins import LAST_GOOD
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()

_BASES_OFFERED = 20


@router.get("/runs/{run}/compare")
async def compare(visit: Visiting, base: Base = LAST_GOOD) -> Response:
    def more(chosen: LocatedAttempt) -> dict[str, Any]:
        baselines = Performance(visit, chosen.run).baselines
        judgement = baselines.judge(from_url_segment(base) or LAST_GOOD)
        return {
            "judgement": judgement,
            "sections": report.comparison_sections(judgement),
            "others": [run for run in baselines.lineage.runs(_BASES_OFFERED) if run.id != chosen.run.id],
            "pinned": baselines.lineage.is_pinned(chosen.run),
        }

    return await run_tab(visit, "compare.html", more, live=False)


@router.get("/runs/{run}/goodput")
async def goodput(visit: Visiting) -> Response:
    def more(chosen: LocatedAttempt) -> dict[str, Any]:
        performance = Performance(visit, chosen.run)
        whole = performance.pipeline_goodput() if chosen.run.task else None
        return {"goodput": performance.goodput(), "whole": whole, "report": report, "part_names": PARTS}

    return await run_tab(visit, "goodput.html", more, live=False)


@router.get("/runs/{run}/history")
async def history(visit: Visiting, limit: Limit = 50) -> Response:
    def more(chosen: LocatedAttempt) -> dict[str, Any]:
        runs = Performance(visit, chosen.run).history(limit)
        data = [dataclasses.asdict(run) for run in reversed(runs)]
        return {
            "runs": runs,
            "data": data,
            "report": report,
            "more": MOST_RUNS * (len(runs) == limit < MOST_RUNS),
        }

    return await run_tab(visit, "history.html", more, live=False)
