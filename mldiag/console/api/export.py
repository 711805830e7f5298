"""The route that exports a run's metrics as a file."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from mldiag.console.rendering import HEADERS
from mldiag.console.request_context import AttemptId, Context, RunId, attempt_of
from mldiag.console.state import chunk_cache_of, log_metrics_of
from mldiag.export.formats import FORMATS, check_available
from mldiag.export.tables import Selection, points_table
from mldiag.model.identity import path_key
from mldiag.store.run import Run
from mldiag.store.snapshot import snapshot

router = APIRouter(tags=["Metrics"])
_FILES = {"description": "The file.", "content": {each.media_type: {} for each in FORMATS.values()}}


@router.get("/runs/{run}/export", response_class=Response, responses={200: _FILES})
async def export_metrics(
    context: Context,
    run: RunId,
    form: Annotated[
        Literal["csv", "jsonl", "parquet"], Query(alias="format", description="The file's format.")
    ] = "csv",
    attempt: AttemptId = None,
) -> Response:
    """Downloads every point of every metric, rank and attempt, as `mldiag export` writes them.

    The header `X-Files-Left-Out` counts the run's files that could not be read.
    """

    def read() -> Run:
        resolved = context.require_run(run)
        attempt_of(resolved, attempt)
        check_available(form)
        return snapshot(resolved.stored, context.service(chunk_cache_of))

    whole = await context.in_thread(read)
    table = points_table(
        [whole], Selection(attempt=attempt or None), lambda _: context.service(log_metrics_of)
    )
    headers = {
        **HEADERS,
        "Content-Disposition": f'attachment; filename="{path_key(whole.id)}.{form}"',
        "X-Files-Left-Out": str(len(whole.problems)),
    }
    return StreamingResponse(FORMATS[form].encode(table), 200, headers, FORMATS[form].media_type)
