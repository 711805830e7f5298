"""A run's charts, and those of several runs laid over each other. Scripts fill them from the API."""

from __future__ import annotations

from fastapi import APIRouter, Response

from mldiag.console.pages.run_tab import run_tab
from mldiag.console.rendering import Notice
from mldiag.console.request_context import Visiting

router = APIRouter()

MOST_RUNS = 20


@router.get("/runs/{run}/charts")
async def charts(visit: Visiting) -> Response:
    return await run_tab(visit, "charts.html")


@router.get("/charts")
async def overlay(visit: Visiting) -> Response:
    if (count := len(set(visit.request.query_params.getlist("run")))) > MOST_RUNS:
        text = f"The address names {count} runs, and a chart overlays up to {MOST_RUNS}. Choose fewer."
        raise Notice("Too many runs", text, status=400)
    return visit.page("charts_overlay.html", {"most_runs": MOST_RUNS})
