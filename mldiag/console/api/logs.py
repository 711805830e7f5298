"""Routes for an attempt's log, and for the metrics that are extracted from it."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse

from mldiag.console.api import log_schemas as schemas
from mldiag.console.clue_links import attempt_address
from mldiag.console.rendering import HEADERS
from mldiag.console.request_context import Context, RequestContext, RunId, attempt_of, json_route
from mldiag.console.state import chunk_cache_of, log_metrics_of
from mldiag.logs import Definition, Explorer
from mldiag.logs.current import announce_change
from mldiag.logs.definitions import full_name
from mldiag.logs.entries import as_lines
from mldiag.logs.other_attempts import search_attempts
from mldiag.model.identity import path_key
from mldiag.model.links import from_url_segment
from mldiag.store.read.follow import in_batches
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()

_SECONDS_FOR_A_PAGE = 1.0  # so that an abandoned search ends soon
_SECONDS_FOR_A_PREVIEW = 3.0
_LINES_AT_A_TIME = 1000
_LONGEST_SAMPLE = 2000


def _explore(
    context: RequestContext, run_id: str, query: schemas.LogQuery
) -> tuple[LocatedAttempt, Explorer]:
    chosen, cache = attempt_of(context.require_run(run_id), query.attempt), context.service(chunk_cache_of)
    return chosen, Explorer(chosen.run, chosen.attempt.id, query.as_filter(), cache)


@router.get("/runs/{run}/logs", tags=["Logs"], response_model=schemas.LogPage)
@json_route("Reading the log")
def read_logs(context: Context, run_id: RunId, query: Annotated[schemas.LogPageQuery, Query()]) -> object:
    """Returns a page of an attempt's output, metrics and events, with its hosts merged by time.

    Continue from `after` (or `before`) while `more` is true. To follow a log, repeat the request from the
    last `after` while `running` is true. Each entry is returned once, even if it is stored late.
    """
    chosen, explorer = _explore(context, run_id, query)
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


@router.get("/runs/{run}/logs/other-attempts", tags=["Logs"], response_model=schemas.AttemptSearches)
@json_route("Reading the log")
def search_other_attempts(
    context: Context, run_id: RunId, query: Annotated[schemas.LogQuery, Query()]
) -> object:
    """Says whether a filter matches in each attempt besides `attempt`, which by default is the newest.

    It searches the newest 10 of them, for 2 seconds in all. An attempt that lacks `host` is searched whole.
    """
    run = context.require_run(run_id)
    chosen, wanted = attempt_of(run, query.attempt), query.as_filter()
    others = [each for each in run.attempts if each is not chosen]
    found = search_attempts([(e.run, e.attempt) for e in others], wanted, context.service(chunk_cache_of))
    given = query.model_dump(exclude_defaults=True, exclude={"attempt", "host"})
    return {
        "attempts": [
            {
                "attempt": each.attempt.id,
                "title": each.title,
                "matches": result.matches,
                "url": attempt_address(each, "logs", **given, host=result.host),
            }
            for each, result in zip(reversed(others), found, strict=True)
        ]
    }


@router.get(
    "/runs/{run}/logs/text",
    tags=["Logs"],
    response_class=StreamingResponse,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def download_logs(
    context: Context, run_id: RunId, query: Annotated[schemas.LogQuery, Query()]
) -> Response:
    """Downloads all matching entries as a text file, in the form that `mldiag logs` prints."""
    chosen, explorer = await context.in_thread(lambda: _explore(context, run_id, query), "Reading the log")
    lines = as_lines(explorer.entries(), with_hosts=not query.host and len(chosen.attempt.hosts) > 1)
    texts = ("".join(f"{line}\n" for line in batch) for batch in in_batches(lines, _LINES_AT_A_TIME))
    pieces = (text.encode(errors="backslashreplace") for text in texts)
    name = f"{path_key(chosen.run.name).partition('--')[0]}-{path_key(chosen.title).partition('--')[0]}.log"
    headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(pieces, headers=headers, media_type="text/plain")


@router.get("/runs/{run}/logs/preview", tags=["Logs"], response_model=schemas.LogPreview)
@json_route("Reading the log")
def preview_log_metric(
    context: Context, run_id: RunId, query: Annotated[schemas.LogPreviewQuery, Query()]
) -> object:
    """The first points that a log-based metric would take from an attempt. Nothing is saved."""
    chosen, metrics = attempt_of(context.require_run(run_id), query.attempt), context.service(log_metrics_of)
    definition = Definition(full_name("preview"), query.as_filter(), **query.words())
    samples, complete = metrics.preview(
        chosen.run, chosen.attempt.id, definition, query.limit, _SECONDS_FOR_A_PREVIEW
    )
    points = [{**each._asdict(), "text": each.text[:_LONGEST_SAMPLE]} for each in samples]
    return {"points": points, "complete": complete}


@router.get("/runs/{run}/log-metrics", tags=["Logs"], response_model=schemas.LogMetricList)
@json_route()
def list_log_metrics(context: Context, run_id: RunId) -> object:
    """The log-based metrics that apply to a run. Their points are read like those of any other metric."""
    definitions = context.service(log_metrics_of).definitions
    found, problems = definitions.of(context.require_run(run_id).stored, fresh=True)
    return {"metrics": [each.as_data() for each in found], "problems": problems}


@router.post("/runs/{run}/log-metrics", tags=["Logs"], response_model=schemas.LogMetric, status_code=201)
@json_route("Saving", 201)
def save_log_metric(context: Context, run_id: RunId, metric: schemas.NewLogMetric) -> object:
    """Saves a filter as a metric. It needs edit rights. A name that is taken answers 409."""
    definitions = context.service(log_metrics_of).definitions
    wanted = metric.as_definition(context.principal.name)
    runs = context.require_run(run_id, edit=True).stored
    saved = definitions.save(runs, wanted)
    announce_change(runs[-1], saved, context.settings.store, context.settings.allowed_stores)
    return saved.as_data()


@router.delete("/runs/{run}/log-metrics/{name}", tags=["Logs"], response_model=schemas.LogMetric)
@json_route("Deleting")
def delete_log_metric(
    context: Context,
    run_id: RunId,
    name: Annotated[str, Path(description="With or without `log/`, and encoded as a run's id is.")],
) -> object:
    """Deletes a log-based metric for every run in its scope, and returns it. It needs edit rights."""
    definitions, full = context.service(log_metrics_of).definitions, full_name(from_url_segment(name))
    runs = context.require_run(run_id, edit=True).stored
    gone = definitions.delete(runs, full)
    announce_change(runs[-1], gone, context.settings.store, context.settings.allowed_stores)
    return gone.as_data()
