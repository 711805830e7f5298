"""The pages that are not about one run: the runs table, overlaid charts, a sweep and the instances."""

from __future__ import annotations

from fastapi import APIRouter, Response

from mldiag.console.api import edits
from mldiag.console.api.export import MAX_EXPORTED_RUNS
from mldiag.console.api.search import query_index
from mldiag.console.api.sweeps import MAX_NAMED_RUNS
from mldiag.console.rendering import Notice
from mldiag.console.request_context import Context
from mldiag.viewers import subjects

router = APIRouter()
_MAX_OVERLAID_RUNS = 50


@router.get("/")
async def runs(context: Context) -> Response:
    # A store or an index that cannot be used at all gets a page that says so.
    await context.in_thread(lambda: query_index(context, {}, lambda search: {}))
    settings = context.settings
    limits = {  # the most runs that each of the table's actions takes
        "charts": _MAX_OVERLAID_RUNS,
        "sweep": MAX_NAMED_RUNS,
        "tensorboard": subjects.MAX_RUNS,
        "export": MAX_EXPORTED_RUNS,
        "edits": edits.MOST_RUNS,
    }
    interval = 2 if settings.store_is_local else 5
    return context.page("runs.html", {"store": settings.store, "interval": interval, "limits": limits})


@router.get("/charts")
async def overlay(context: Context) -> Response:
    if (count := len(set(context.request.query_params.getlist("run")))) > _MAX_OVERLAID_RUNS:
        text = (
            f"The address names {count} runs, and a chart overlays up to {_MAX_OVERLAID_RUNS}. Choose fewer."
        )
        raise Notice("Too many runs", text, status=400)
    return context.page("charts_overlay.html", {"most_runs": _MAX_OVERLAID_RUNS})


@router.get("/sweep")
async def sweep(context: Context) -> Response:
    if (count := len(context.request.query_params.getlist("run"))) > MAX_NAMED_RUNS:
        text = f"The address names {count} runs, and takes up to {MAX_NAMED_RUNS}. Open their whole sweep."
        raise Notice("Too many runs", text, status=400)
    limits = {"charts": _MAX_OVERLAID_RUNS, "tensorboard": subjects.MAX_RUNS}
    interval = 5 if context.settings.store_is_local else 10
    return context.page("sweep.html", {"limits": limits, "interval": interval})


@router.get("/instances")
async def instances_page(context: Context) -> Response:
    return context.page("instances.html", {})
