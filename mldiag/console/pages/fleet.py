"""The pages of a pipeline over time, and of all pipelines. Their scripts fill them from the API."""

from __future__ import annotations

from fastapi import APIRouter, Response

from mldiag.console.api.fleet import require_pipeline
from mldiag.console.request_context import Context, NamedPipeline

router = APIRouter()


@router.get("/pipelines")
async def pipelines(context: Context) -> Response:
    return context.page("fleet.html", {})


@router.get("/pipelines/{orchestrator}/{deployment}/{pipeline}")
async def pipeline_history(context: Context, named: NamedPipeline) -> Response:
    await context.in_thread(lambda: require_pipeline(context, named))
    return context.page("pipeline_history.html", {"pipeline": named})
