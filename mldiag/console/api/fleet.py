"""Routes about a pipeline over time, and about the last week of all pipelines. They read only the index."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from mldiag.console.api.fleet_schemas import CostlyRuns, FleetWeek, PipelineHistory
from mldiag.console.api.search import Offset, index_of, query_index
from mldiag.console.rendering import HEADERS, Notice
from mldiag.console.request_context import Context, NamedPipeline, RequestContext, json_route
from mldiag.console.state import Console
from mldiag.index.fleet.background import BackgroundReader
from mldiag.index.fleet.comparing import SpeedReader
from mldiag.index.fleet.history import read_history, read_instances
from mldiag.index.fleet.measuring import HoursReader
from mldiag.index.fleet.week import Week
from mldiag.index.search import Search
from mldiag.model import jsontext
from mldiag.model.identity import Pipeline

router = APIRouter(tags=["Pipelines"])


def require_pipeline(context: RequestContext, pipeline: Pipeline) -> None:
    """Refuses a user who may not read a pipeline, whether or not it exists. Blocks."""
    if not context.principal.may_read(pipeline):
        raise Notice("No access", "You may not read this pipeline.", status=403)


def _speeds(console: Console) -> SpeedReader:
    return SpeedReader(console.settings, console.service(index_of).database)


def _hours(console: Console) -> HoursReader:
    return HoursReader(console.settings, console.service(index_of).database)


def _once_read(
    context: RequestContext, query: Callable[[Search], dict[str, Any]], reader: BackgroundReader[Any]
) -> dict[str, Any]:
    """Runs a query, and again if its unread runs could be read within a short wait."""
    found = query_index(context, {}, query, cache=False)
    return query_index(context, {}, query, cache=False) if found["unread"] and reader.wait() else found


@router.get("/pipelines", response_model=FleetWeek)
@json_route()
def get_fleet_week(context: Context) -> object:
    """Says where the last week's machine and accelerator hours went, in the pipelines that you may read."""
    reader = context.service(_hours)

    def query(search: Search) -> dict[str, Any]:
        week = Week(search)
        if week.is_due():
            reader.start()
        return week.summary()

    return _once_read(context, query, reader)


@router.get("/pipeline-costs", response_model=CostlyRuns)
@json_route()
def list_costly_runs(
    context: Context,
    kind: Annotated[Literal["cause", "finding"], Query(description="What `name` names.")],
    name: Annotated[str, Query(max_length=500, description="A `name` from `/pipelines`.")],
    limit: Annotated[int, Query(ge=1, le=500, description="How many to return.")] = 10,
) -> object:
    """Lists the runs in which a cause of failure, or a kind of finding, cost most in the last week."""
    return query_index(context, {}, lambda s: {"runs": Week(s).runs_behind(kind, name, limit)}, cache=False)


@router.get("/pipelines/{orchestrator}/{deployment}/{pipeline}", response_model=PipelineHistory)
async def get_pipeline_history(
    context: Context,
    named: NamedPipeline,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=50, description="How many pipeline runs to return.")] = 20,
    task: Annotated[str | None, Query(max_length=1000, description="Gives a row to each instance.")] = None,
    instances: Annotated[int, Query(ge=1, le=1024, description="How many such rows to return.")] = 50,
) -> Response:
    """Shows a pipeline's tasks against its recent runs, with each failure and change in speed."""

    def query(search: Search) -> dict[str, Any]:
        connection, tables = search.connection, search.tables.fleet
        history = read_history(connection, tables, named, offset, limit)
        if unread := [column for column in history.columns if column.unread]:
            context.service(_speeds).ask_for([column.id for column in unread])
        rows, more = (
            read_instances(connection, tables, history, task, instances) if task else (history.tasks(), False)
        )
        return {
            "pipeline_runs": history.pipeline_runs(),
            "has_older": history.has_older,
            "tasks": rows,
            "has_more_instances": more,
            "unread": sum(column.unread for column in unread),
        }

    def answer() -> Response:
        require_pipeline(context, named)
        found = _once_read(context, query, context.service(_speeds))
        rows = found.pop("tasks")  # as JSON already
        text = f'{{"tasks": {rows}, {jsontext.dumps(found).removeprefix("{")}'
        return Response(text, headers=HEADERS, media_type="application/json")

    return await context.in_thread(answer)
