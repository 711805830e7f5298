"""Why a run failed, and its support bundle."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from mldiag.console.rendering import HEADERS, as_json
from mldiag.console.request_context import AttemptId, RequestContext, RunId, Visiting, attempt_of
from mldiag.console.verdicts import Verdicts
from mldiag.export.bundle import Bundle

router = APIRouter(tags=["Runs"])
_ZIP = {"description": "The file.", "content": {"application/zip": {}}}


class RunVerdict(BaseModel):
    cause: str
    category: str
    summary: str
    evidence: list[str]
    advice: str
    retry: bool = Field(description="Whether running the same job again can help.")
    host: str | None
    rank: int | None
    step: int | None
    rule: str | None
    memory: dict[str, float | str | None]
    last_good: str | None = Field(description="The id of the task's last good run.")
    changes: list[str] = Field(description="What has changed since then.")


def bundle_of(visit: RequestContext, run_id: str, traces: bool) -> Bundle:
    """Blocks."""
    address = visit.settings.console_url or str(
        visit.request.url.replace(path=visit.request.scope["root_path"], query="")
    )
    return Bundle(visit.open(run_id).stored, address, traces)


@router.get("/runs/{run}/verdict", response_model=RunVerdict | None)
async def get_verdict(visit: Visiting, run: RunId, attempt: AttemptId = None) -> Response:
    """Why an attempt failed, by default the newest; `null` if it has not."""
    verdict = await visit.patiently(
        lambda: visit.console.part(Verdicts).of(attempt_of(visit.open(run), attempt))
    )
    return as_json(verdict and verdict.as_json())


@router.get("/runs/{run}/bundle", response_class=Response, responses={200: _ZIP})
async def get_bundle(
    visit: Visiting,
    run: RunId,
    traces: Annotated[bool, Query(description="Add the profilers' traces, which are large.")] = False,
) -> Response:
    """The support bundle, as `mldiag bundle` writes it."""
    bundle = await visit.patiently(lambda: bundle_of(visit, run, traces))
    headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{bundle.file_name}"'}
    return StreamingResponse(filter(None, bundle.zipped()), 200, headers, "application/zip")
