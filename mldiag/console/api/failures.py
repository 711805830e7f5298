"""Routes for a failed run's verdict and its support bundle."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.console.rendering import HEADERS
from mldiag.console.request_context import AttemptId, Context, RequestContext, RunId, attempt_of, json_route
from mldiag.console.state import result_cache
from mldiag.export.bundle import Bundle
from mldiag.model.causes import Verdict
from mldiag.viewers.located import LocatedAttempt

router = APIRouter(tags=["Runs"])
_VERDICTS = result_cache(256)
_ZIP = {"description": "The file.", "content": {"application/zip": {}}}


class RunVerdict(BaseModel):
    """Why an attempt failed, with the evidence and what to do about it."""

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


def verdict_of(context: RequestContext, chosen: LocatedAttempt) -> Verdict | None:
    """Returns an attempt's verdict. It is cached, since that of a lost host is computed from its log."""
    return context.cached(_VERDICTS, failure_key(chosen), lambda: attempt_verdict(chosen.run, chosen.attempt))


def failure_key(chosen: LocatedAttempt) -> Hashable:
    """Returns a cache key that changes whenever the attempt's verdict can."""
    stopped = [(h.name, h.state, h.heartbeat_at) for h in chosen.attempt.hosts if h.state != "running"]
    return chosen.run.store, chosen.run.id, chosen.attempt.id, *stopped


def bundle_of(context: RequestContext, run_id: str, traces: bool) -> Bundle:
    """Collects a run's support bundle. Blocks."""
    root = context.request.url.replace(path=context.request.scope["root_path"], query="")
    return Bundle(context.require_run(run_id).stored, context.settings.console_url or str(root), traces)


@router.get("/runs/{run}/verdict", response_model=RunVerdict | None)
@json_route()
def get_verdict(context: Context, run: RunId, attempt: AttemptId = None) -> object:
    """Why an attempt failed, by default the newest; `null` if it has not."""
    verdict = verdict_of(context, attempt_of(context.require_run(run), attempt))
    return verdict and verdict.as_json()


@router.get("/runs/{run}/bundle", response_class=Response, responses={200: _ZIP})
async def get_bundle(
    context: Context,
    run: RunId,
    traces: Annotated[bool, Query(description="Add the profilers' traces, which are large.")] = False,
) -> Response:
    """The support bundle, as `mldiag bundle` writes it."""
    bundle = await context.in_thread(lambda: bundle_of(context, run, traces))
    headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{bundle.file_name}"'}
    return StreamingResponse(filter(None, bundle.zipped()), 200, headers, "application/zip")
