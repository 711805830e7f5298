"""The pages that are not about one run: the runs table, overlaid charts, and the list of instances."""

from __future__ import annotations

from fastapi import APIRouter, Response

from mldiag.console.api.search import query_index
from mldiag.console.rendering import Notice
from mldiag.console.request_context import Context

router = APIRouter()
_MAX_OVERLAID_RUNS = 20


@router.get("/")
async def runs(context: Context) -> Response:
    # A store or an index that cannot be used at all gets a page that says so.
    await context.in_thread(lambda: query_index(context, {}, lambda search: {}))
    settings = context.settings
    return context.page(
        "runs.html", {"store": settings.store, "interval": 2 if settings.store_is_local else 5}
    )


@router.get("/charts")
async def overlay(context: Context) -> Response:
    if (count := len(set(context.request.query_params.getlist("run")))) > _MAX_OVERLAID_RUNS:
        text = (
            f"The address names {count} runs, and a chart overlays up to {_MAX_OVERLAID_RUNS}. Choose fewer."
        )
        raise Notice("Too many runs", text, status=400)
    return context.page("charts_overlay.html", {"most_runs": _MAX_OVERLAID_RUNS})


@router.get("/instances")
async def instances_page(context: Context) -> Response:
    return context.page("instances.html", {})
