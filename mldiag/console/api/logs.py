"""An attempt's log, and the metrics that are taken from it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse

from mldiag.console.api import log_shapes as shapes
from mldiag.console.rendering import as_json
from mldiag.console.request_context import RequestContext, RunId, Visiting, attempt_of
from mldiag.console.state import Console
from mldiag.logs import Definition, Explorer, LogMetrics
from mldiag.logs.definitions import full_name
from mldiag.logs.entries import as_lines
from mldiag.model.identity import path_key
from mldiag.model.links import from_url_segment
from mldiag.store.read.chunks import ChunkCache
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()

_SECONDS_FOR_A_PAGE = 1.0  # so that a search which nobody waits for any more soon ends
_SECONDS_FOR_A_PREVIEW = 3.0
_LINES_AT_A_TIME = 1000
_LONGEST_SAMPLE = 2000


def chunk_cache_of(_: Console) -> ChunkCache:
    """The one that charts, logs and exports share."""
    return ChunkCache()


def log_metrics_of(console: Console) -> LogMetrics:
    return LogMetrics(console.settings.store, console.part(chunk_cache_of))


def _explore(visit: RequestContext, run_id: str, query: shapes.LogQuery) -> tuple[LocatedAttempt, Explorer]:
    chosen, cache = attempt_of(visit.open(run_id), query.attempt), visit.console.part(chunk_cache_of)
    return chosen, Explorer(chosen.run, chosen.attempt.id, query.as_filter(), cache)


@router.get("/runs/{run}/logs", tags=["Logs"], response_model=shapes.LogPage)
async def read_logs(
    visit: Visiting, run_id: RunId, query: Annotated[shapes.LogPageQuery, Query()]
) -> Response:
    """A page of an attempt's output, metrics and events, with its hosts merged by time.

    Go on from `after` (or `before`) while `more` is true. To follow, ask again from the last `after` while
    `running` is true: each entry comes once, also one that is stored late.
    """

    def read() -> dict[str, Any]:
        chosen, explorer = _explore(visit, run_id, query)
        backward = query.direction == "backward"
        cursor = query.cursor or ("end" if backward else "start")
        page = explorer.page(cursor, backward, query.limit, _SECONDS_FOR_A_PAGE)
        return {
            "attempt": chosen.attempt.id,
            "entries": [{"id": key, **e._asdict()} for key, e in zip(page.ids, page.entries, strict=True)],
            "before": page.before,
            "after": page.after,
            "more": page.more,
            "running": any(host.state == "running" for host in chosen.attempt.hosts),
            "problems": explorer.problems,
        }

    return as_json(await visit.patiently(read, "Reading the log"))


@router.get(
    "/runs/{run}/logs/text",
    tags=["Logs"],
    response_class=StreamingResponse,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def download_logs(
    visit: Visiting, run_id: RunId, query: Annotated[shapes.LogQuery, Query()]
) -> Response:
    """All that the filter matches, as a text file in the form that `mldiag logs` prints."""
    chosen, explorer = await visit.patiently(lambda: _explore(visit, run_id, query), "Reading the log")
    lines = as_lines(explorer.entries(), with_hosts=not query.host and len(chosen.attempt.hosts) > 1)

    def pieces() -> Iterator[bytes]:
        while batch := list(itertools.islice(lines, _LINES_AT_A_TIME)):
            yield "".join(f"{line}\n" for line in batch).encode(errors="backslashreplace")

    name = f"{path_key(chosen.run.name).partition('--')[0]}-{path_key(chosen.title).partition('--')[0]}.log"
    headers = {
        "Content-Disposition": f'attachment; filename="{name}"',
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(pieces(), headers=headers, media_type="text/plain")


@router.get("/runs/{run}/logs/preview", tags=["Logs"], response_model=shapes.LogPreview)
async def preview_log_metric(
    visit: Visiting, run_id: RunId, query: Annotated[shapes.LogPreviewQuery, Query()]
) -> Response:
    """The first points that a log-based metric would take from an attempt. Nothing is saved."""

    def read() -> dict[str, Any]:
        chosen, metrics = attempt_of(visit.open(run_id), query.attempt), visit.console.part(log_metrics_of)
        definition = Definition(full_name("preview"), query.as_filter(), **query.words())
        samples, complete = metrics.preview(
            chosen.run, chosen.attempt.id, definition, query.limit, _SECONDS_FOR_A_PREVIEW
        )
        points = [{**each._asdict(), "text": each.text[:_LONGEST_SAMPLE]} for each in samples]
        return {"points": points, "complete": complete}

    return as_json(await visit.patiently(read, "Reading the log"))


@router.get("/runs/{run}/log-metrics", tags=["Logs"], response_model=shapes.LogMetricList)
async def list_log_metrics(visit: Visiting, run_id: RunId) -> Response:
    """The log-based metrics that apply to a run. Their points are read like those of any other metric."""
    definitions = visit.console.part(log_metrics_of).definitions
    found, problems = await visit.patiently(lambda: definitions.of(visit.open(run_id).stored, fresh=True))
    return as_json({"metrics": [each.as_data() for each in found], "problems": problems})


@router.post("/runs/{run}/log-metrics", tags=["Logs"], response_model=shapes.LogMetric, status_code=201)
async def save_log_metric(visit: Visiting, run_id: RunId, metric: shapes.NewLogMetric) -> Response:
    """Saves a filter as a metric. It needs edit rights. A name that is taken answers 409."""
    definitions, wanted = (
        visit.console.part(log_metrics_of).definitions,
        metric.as_definition(visit.visitor.name),
    )
    saved = await visit.patiently(
        lambda: definitions.save(visit.open(run_id, edit=True).stored, wanted), "Saving"
    )
    return as_json(saved.as_data(), 201)


@router.delete("/runs/{run}/log-metrics/{name}", tags=["Logs"], response_model=shapes.LogMetric)
async def delete_log_metric(
    visit: Visiting,
    run_id: RunId,
    name: Annotated[str, Path(description="With or without `log/`, and encoded as a run's id is.")],
) -> Response:
    """Deletes a log-based metric for every run in its scope, and returns it. It needs edit rights."""
    definitions, full = visit.console.part(log_metrics_of).definitions, full_name(from_url_segment(name))
    gone = await visit.patiently(
        lambda: definitions.delete(visit.open(run_id, edit=True).stored, full), "Deleting"
    )
    return as_json(gone.as_data())
