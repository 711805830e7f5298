"""Routes that search and group runs, using the index."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query

from mldiag.console.api.listed_runs import for_user, labeller_of
from mldiag.console.api.search_schemas import RunFields, RunGroupList, RunList
from mldiag.console.rendering import Notice
from mldiag.console.request_context import Context, RequestContext, json_route
from mldiag.console.state import Console, result_cache
from mldiag.index.database import DatabaseError
from mldiag.index.filters import COLUMNS, RunSelection, parse_condition, parse_order
from mldiag.index.groups import Grouping, groups
from mldiag.index.run_index import RunIndex
from mldiag.index.search import Search
from mldiag.index.sweeps import read_runs
from mldiag.index.terms import parse_search
from mldiag.model.errors import StoreError
from mldiag.model.states import State

router = APIRouter(tags=["Runs"])

Offset = Annotated[int, Query(ge=0, le=10_000_000, description="How many to skip.")]
_SEARCH = (
    "Words in its name, id, task, pipeline run, sweep, failure, tags, note or config values, and comparisons "
    "such as `lr=0.01` or `loss<0.5`, whose key is a config key or a metric, or the last part of one."
)
_WHERE = (
    "A field, an operator and a value: `metric.loss<0.5`, `config.optimizer.name=adam`, `step>=1000`, "
    "`duration>3600`. Operators are `=`, `!=`, `<`, `<=`, `>`, `>=` and `~` (contains). A field with one of "
    "these signs in it is written as a JSON string. A run without the field never matches, and NaN matches "
    "only `=NaN`. Repeat it to require all."
)
_SORT = (
    f"`metric.NAME`, `config.KEY` or one of `{'`, `'.join(COLUMNS)}`, with `-` before it to descend. "
    "Runs with NaN or without a value come last both ways."
)
_MEMBERS = ("newest", "best")  # the runs that describe a group
_GOAL = "Which end of that metric is best. By default, what the trials' study or the metric's name says."
_RESULTS = result_cache(32_000_000, lambda result: 300 + 5 * len(repr(result)))  # in estimated bytes
Deleted = Annotated[bool, Query(description="The deleted runs, instead of the others.")]
Names = Annotated[tuple[str, ...], Query(max_length=100, description="Its name; may be repeated.")]


def index_of(console: Console) -> RunIndex:
    return RunIndex(console.settings, console.options)


def query_index(
    context: RequestContext,
    filters: dict[str, Any],
    query: Callable[[Search], dict[str, Any]],
    cache: bool = True,
) -> dict[str, Any]:
    """Runs a query over the runs that match ``filters`` and that the user may read. Blocks.

    Results are cached, since an open table repeats its query and counting the matches reads them all.
    """
    selection = RunSelection(context.principal.readable(), **filters)

    def answer(search: Search) -> dict[str, Any]:
        state = search.connection.execute(search.tables.state.select()).one()
        if state.trouble and not search.tally("state", 1):
            raise StoreError(state.trouble)
        problems, count = search.problems(20)
        age = state.looked_at and max(0.0, time.time() - state.looked_at)
        about = {"progress": state.progress, "age": age, "error": state.trouble}
        key = (state.revision, selection, str(context.request.url))
        found = context.cached(_RESULTS, key, lambda: query(search)) if cache else query(search)
        return {**found, "index": {**about, "problems": problems, "problem_count": count}}

    try:
        index = context.service(index_of)
        index.update()
        return index.database.read(lambda c: answer(Search(c, index.database.tables, selection)))
    except DatabaseError as error:
        raise Notice("The run index cannot be used", str(error), status=502, refresh=15) from None


def indexed_label(context: RequestContext, run_id: str) -> str:
    """Returns the label that the runs table gives a run, or nothing if the index lacks the run. Blocks.

    It does not update the index, so that a run's own page never lists the store.
    """

    def label(search: Search) -> str:
        found, _ = read_runs(search, [run_id])
        labeller_of(context, search).label(found)
        return str(found[0]["label"]) if found else ""

    try:
        database, selection = context.service(index_of).database, RunSelection(context.principal.readable())
        return database.read(lambda c: label(Search(c, database.tables, selection)))
    except DatabaseError:  # the runs table reports it
        return ""


async def _filters(
    search: Annotated[str, Query(max_length=200, description=_SEARCH)] = "",
    state: Annotated[tuple[State, ...], Query(max_length=10, description="Repeat it to allow several.")] = (),
    pipeline: Names = (),
    task: Names = (),
    tag: Annotated[tuple[str, ...], Query(max_length=20, description="Repeat it to require several.")] = (),
    where: Annotated[tuple[str, ...], Query(max_length=20, description=_WHERE)] = (),
    group: Annotated[
        str | None, Query(pattern="^[0-7][0-9a-f]{15}$", description="An id from `/run-groups`.")
    ] = None,
    parent: Annotated[
        str | None, Query(max_length=1000, description="A run's id, for its child runs.")
    ] = None,
    deleted: Deleted = False,
) -> dict[str, Any]:
    words, terms = parse_search(search)
    return {
        "words": words,
        "terms": terms,
        "tags": tag,
        "deleted": deleted,
        "states": state,
        "pipelines": pipeline,
        "tasks": task,
        "conditions": tuple(map(parse_condition, where)),
        "group": int(group, 16) if group else None,
        "parent": parent or None,
    }


Filters = Annotated[dict[str, Any], Depends(_filters)]
Sort = Annotated[str, Query(max_length=1100, description=_SORT)]


@router.get("/runs", response_model=RunList)
@json_route()
def list_runs(
    context: Context,
    filters: Filters,
    sort: Sort = "-start",
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=500, description="How many to return.")] = 50,
) -> object:
    """Search, filter, sort and page the runs that you may read."""
    order = parse_order(sort)

    def query(search: Search) -> dict[str, Any]:
        states = search.states()
        total = sum(count for state, count in states.items() if state in (filters["states"] or states))
        runs = search.page(order, offset, min(limit, total - offset)) if offset < total else []
        keys = labeller_of(context, search).label(runs)
        return {"runs": runs, "total": total, "states": states, "varying_config": keys}

    found = query_index(context, filters, query)
    return found | {"runs": list(map(for_user(context), found["runs"]))}


@router.get("/run-groups", response_model=RunGroupList)
@json_route()
def list_run_groups(
    context: Context,
    filters: Filters,
    by: Annotated[Grouping, Query(description="What the runs of a group share.")],
    best: Annotated[
        str | None, Query(max_length=1000, description="The metric that picks the best run.")
    ] = None,
    goal: Annotated[Literal["min", "max"] | None, Query(description=_GOAL)] = None,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=200, description="How many to return.")] = 20,
) -> object:
    """Group the runs that match, with the newest group first. Runs that are in no such group are left out.

    A sweep is the runs with the same config value `sweep`, or else the child runs of one task, or the
    instances of one mapped or ParallelFor task in one pipeline run.
    """

    def query(search: Search) -> dict[str, Any]:
        found = groups(search, by, best, goal, offset, limit + 1)
        labeller_of(context, search).label([group[key] for group in found for key in _MEMBERS if group[key]])
        return {"groups": found[:limit], "more": len(found) > limit}

    answer, finish = query_index(context, filters, query), for_user(context)
    finished = [group | {k: finish(group[k]) for k in _MEMBERS if group[k]} for group in answer["groups"]]
    return answer | {"groups": finished}


@router.get("/run-fields", response_model=RunFields)
@json_route()
def list_run_fields(context: Context, deleted: Deleted = False) -> object:
    """The names to filter and sort by, among the runs that you may read."""
    kinds = {"pipelines": "pipeline", "tasks": "task", "metrics": "metric", "config": "config", "tags": "tag"}

    def query(search: Search) -> dict[str, Any]:
        return {key: dict(search.tally(kind, 1000)) for key, kind in kinds.items()}

    found = query_index(context, {"deleted": deleted}, query)
    return {key: found[key] for key in kinds}
