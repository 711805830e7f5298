"""Runs grouped by pipeline run or by sweep. A group is made of the runs that match, and of no others."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Literal

from sqlalchemy import exists, func, or_, select, tuple_

from mldiag.index.schema import storable
from mldiag.index.search import Search
from mldiag.index.writing import field_id

Grouping = Literal["pipeline_run", "sweep"]


def groups(
    search: Search, by: Grouping, metric: str | None, highest: bool, offset: int, limit: int
) -> list[dict[str, Any]]:
    """By their newest run, the newest first."""
    runs = search.tables.runs
    newest = _newest_runs(search, by, offset, limit)
    members = (runs.c[by].in_(newest), *search.matching(runs))
    states: dict[int, dict[str, int]] = defaultdict(dict)
    counts = select(runs.c[by], runs.c.state, func.count()).where(*members).group_by(runs.c[by], runs.c.state)
    for group, state, count in search.connection.execute(counts):
        states[group][state] = count
    best: dict[int, int] = {}
    if metric is not None:
        fields = search.tables.fields
        value = select(fields.c.number).where(
            fields.c.run == runs.c.id, fields.c.name == field_id("metric", storable(metric))
        )
        number = value.scalar_subquery()
        order = (number.desc() if highest else number.asc(), runs.c.start.desc(), runs.c.id.desc())
        place = func.row_number().over(partition_by=runs.c[by], order_by=order).label("place")
        ranked = select(runs.c[by], runs.c.id, place).where(*members, number.is_not(None)).subquery()
        best = dict(
            search.connection.execute(select(ranked.c[by], ranked.c.id).where(ranked.c.place == 1)).all()
        )
    shown = search.shown([*newest.values(), *best.values()])
    return [
        {
            "id": f"{group:016x}",
            "name": _name(shown[run], by),
            "total": sum(states[group].values()),
            "states": states[group],
            "newest": shown[run],
            "best": shown[best[group]] if group in best else None,
        }
        for group, run in newest.items()
    ]


def _newest_runs(search: Search, by: Grouping, offset: int, limit: int) -> dict[int, int]:
    """Walks back in time until the page is full, where GROUP BY would visit every run."""
    runs = search.tables.runs
    other = runs.alias()
    later = tuple_(other.c.start, other.c.id) > tuple_(runs.c.start, runs.c.id)
    query = select(runs.c[by], runs.c.id).where(
        (runs.c[by] + 0).is_not(None),  # the sum keeps SQLite on the index of starts
        *search.matching(runs),
        ~exists().where(other.c[by] == runs.c[by], later, *search.matching(other)),
    )
    if by == "sweep":
        sibling = exists().where(
            other.c.sweep == runs.c.sweep, other.c.id != runs.c.id, search.visible(other)
        )
        query = query.where(or_(runs.c.sweep_is_sure, sibling))
    query = query.order_by(runs.c.start.desc(), runs.c.id.desc()).offset(offset).limit(limit)
    return dict(search.connection.execute(query).all())


def _name(run: dict[str, Any], by: Grouping) -> str:
    task = run["task"]
    if by == "pipeline_run":
        return f"{task['pipeline']} · {task['pipeline_run']}"
    return str(run["sweep"] or f"{task['pipeline']}.{task['task']} · {task['pipeline_run']}")
