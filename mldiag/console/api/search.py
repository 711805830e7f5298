"""Lists of runs, from the index."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response

from mldiag.console.api.search_shapes import RunFields, RunGroupList, RunList
from mldiag.console.rendering import Notice, as_json
from mldiag.console.request_context import RequestContext, Visiting
from mldiag.console.state import Console
from mldiag.index.database import DatabaseError
from mldiag.index.filters import COLUMNS, Selection, parse_condition, parse_order, parse_words
from mldiag.index.groups import Grouping, groups
from mldiag.index.run_index import RunIndex
from mldiag.index.search import Search
from mldiag.model.errors import StoreError
from mldiag.model.states import State
from mldiag.store.read.sized_cache import SizedCache

router = APIRouter(tags=["Runs"])

Offset = Annotated[int, Query(ge=0, le=10_000_000, description="How many to skip.")]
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
_GOAL = "Which end of that metric is best. By default, what the trials' study or the metric's name says."
_ANSWERS_BYTES, _BYTES_OF_A_CHARACTER = 32_000_000, 5


def _index(console: Console) -> RunIndex:
    return RunIndex(console.settings, console.options)


def _answers(_console: Console) -> SizedCache[dict[str, Any]]:
    return SizedCache(_ANSWERS_BYTES)


def look_up(
    visit: RequestContext, wanted: dict[str, Any], ask: Callable[[Search], dict[str, Any]]
) -> dict[str, Any]:
    """``wanted`` is a selection, but for the visitor's rights. Blocks.

    An open table asks the same every few seconds, and counting a filter's matches reads them all.
    """
    selection = Selection(visit.visitor.readable(), **wanted)

    def answer(search: Search) -> dict[str, Any]:
        state = search.connection.execute(search.tables.state.select()).one()
        if state.trouble and not search.tally("state", 1):
            raise StoreError(state.trouble)
        problems, count = search.problems(20)
        age = state.looked_at and max(0.0, time.time() - state.looked_at)
        about = {"progress": state.progress, "age": age, "error": state.trouble}
        answers, question = visit.console.part(_answers), (state.revision, selection, str(visit.request.url))
        if (found := answers.get(question)) is None:
            answers.put(question, found := ask(search), _BYTES_OF_A_CHARACTER * len(repr(found)))
        return {**found, "index": {**about, "problems": problems, "problem_count": count}}

    try:
        index = visit.console.part(_index)
        index.update()
        return index.database.read(lambda c: answer(Search(c, index.database.tables, selection)))
    except DatabaseError as error:
        raise Notice("The run index cannot be used", str(error), status=502, refresh=15) from None


async def _wanted(
    search: Annotated[
        str,
        Query(
            max_length=200, description="Words that its name, id, task, pipeline run, sweep or failure hold."
        ),
    ] = "",
    state: Annotated[tuple[State, ...], Query(max_length=10, description="Repeat it to allow several.")] = (),
    pipeline: Annotated[
        tuple[str, ...], Query(max_length=100, description="Its name; may be repeated.")
    ] = (),
    task: Annotated[tuple[str, ...], Query(max_length=100, description="Its name; may be repeated.")] = (),
    where: Annotated[tuple[str, ...], Query(max_length=20, description=_WHERE)] = (),
    group: Annotated[
        str | None, Query(pattern="^[0-7][0-9a-f]{15}$", description="An id from `/run-groups`.")
    ] = None,
    parent: Annotated[
        str | None, Query(max_length=1000, description="A run's id, for its child runs.")
    ] = None,
) -> dict[str, Any]:
    return {
        "words": parse_words(search),
        "states": state,
        "pipelines": pipeline,
        "tasks": task,
        "conditions": tuple(map(parse_condition, where)),
        "group": int(group, 16) if group else None,
        "parent": parent or None,
    }


Wanted = Annotated[dict[str, Any], Depends(_wanted)]


@router.get("/runs", response_model=RunList)
async def list_runs(
    visit: Visiting,
    wanted: Wanted,
    sort: Annotated[str, Query(max_length=1100, description=_SORT)] = "-start",
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=500, description="How many to give.")] = 50,
) -> Response:
    """Search, filter, sort and page the runs that you may read."""
    order = parse_order(sort)

    def ask(search: Search) -> dict[str, Any]:
        states = search.states()
        total = sum(count for state, count in states.items() if state in (wanted["states"] or states))
        runs = search.page(order, offset, min(limit, total - offset)) if offset < total else []
        return {"runs": runs, "total": total, "states": states}

    return as_json(await visit.patiently(lambda: look_up(visit, wanted, ask)))


@router.get("/run-groups", response_model=RunGroupList)
async def list_run_groups(
    visit: Visiting,
    wanted: Wanted,
    by: Annotated[Grouping, Query(description="What the runs of a group share.")],
    best: Annotated[
        str | None, Query(max_length=1000, description="The metric that picks the best run.")
    ] = None,
    goal: Annotated[Literal["min", "max"] | None, Query(description=_GOAL)] = None,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=200, description="How many to give.")] = 20,
) -> Response:
    """Group the runs that match, with the newest group first. Runs that are in no such group are left out.

    A sweep is the runs with the same config value `sweep`, or else the child runs of one task, or the
    instances of one mapped or ParallelFor task in one pipeline run.
    """

    def ask(search: Search) -> dict[str, Any]:
        found = groups(search, by, best, goal, offset, limit + 1)
        return {"groups": found[:limit], "more": len(found) > limit}

    return as_json(await visit.patiently(lambda: look_up(visit, wanted, ask)))


@router.get("/run-fields", response_model=RunFields)
async def list_run_fields(visit: Visiting) -> Response:
    """The names to filter and sort by, among the runs that you may read."""
    kinds = {"pipelines": "pipeline", "tasks": "task", "metrics": "metric", "config": "config"}

    def ask(search: Search) -> dict[str, Any]:
        return {key: dict(search.tally(kind, 1000)) for key, kind in kinds.items()}

    found = await visit.patiently(lambda: look_up(visit, {}, ask))
    return as_json({key: found[key] for key in kinds})
