"""The tabs for a run's comparison, its goodput, and its task's history."""

from __future__ import annotations

import dataclasses
from typing import Any

from fastapi import APIRouter, Response

from mldiag.analysis.performance import report
from mldiag.analysis.performance.goodput import PARTS
from mldiag.console.api.performance import MAX_HISTORY_RUNS, Base, Limit, PerformanceReader
from mldiag.console.pages.run import run_tab
from mldiag.console.request_context import Context
from mldiag.model.concurrency import each_of
from mldiag.model.labels import run_titles
from mldiag.model.links import from_url_segment
from mldiag.model.margins import LAST_GOOD
from mldiag.viewers.located import LocatedAttempt
from mldiag.viewers.naming import facts_of

router = APIRouter()

_BASES_OFFERED = 20


@router.get("/runs/{run}/compare")
async def compare(context: Context, base: Base = LAST_GOOD) -> Response:
    def extra_values(chosen: LocatedAttempt) -> dict[str, Any]:
        baselines = PerformanceReader(context, chosen.run).baselines
        judgement = baselines.judge(from_url_segment(base) or LAST_GOOD)
        others = [run for run in baselines.lineage.runs(_BASES_OFFERED) if run.id != chosen.run.id]
        runs = {run.id: run for run in (chosen.run, *others)}
        titles = dict(zip(runs, run_titles(each_of(facts_of, list(runs.values()))), strict=True))
        return {
            "judgement": judgement,
            "sections": report.comparison_sections(judgement),
            "others": others,
            "titles": titles,
            "pinned": baselines.lineage.is_pinned(chosen.run),
        }

    return await run_tab(context, "compare.html", extra_values, live=False)


@router.get("/runs/{run}/goodput")
async def goodput(context: Context) -> Response:
    def extra_values(chosen: LocatedAttempt) -> dict[str, Any]:
        performance = PerformanceReader(context, chosen.run)
        whole = performance.pipeline_goodput() if chosen.run.task else None
        return {"goodput": performance.goodput(), "whole": whole, "report": report, "part_names": PARTS}

    return await run_tab(context, "goodput.html", extra_values, live=False)


@router.get("/runs/{run}/history")
async def history(context: Context, limit: Limit = 50) -> Response:
    def extra_values(chosen: LocatedAttempt) -> dict[str, Any]:
        runs = PerformanceReader(context, chosen.run).history(limit)
        data = [dataclasses.asdict(run) for run in reversed(runs)]
        return {
            "runs": runs,
            "data": data,
            "report": report,
            "more": MAX_HISTORY_RUNS * (len(runs) == limit < MAX_HISTORY_RUNS),
        }

    return await run_tab(context, "history.html", extra_values, live=False)
