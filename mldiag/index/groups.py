"""Groups runs by pipeline run or by sweep. A group holds only the runs that match the search."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, Literal

from sqlalchemy import case, exists, func, or_, select, tuple_

from mldiag.index.schema import storable
from mldiag.index.search import Search
from mldiag.index.writing import field_id
from mldiag.model.margins import goal_of
from mldiag.model.names import is_loss

Grouping = Literal["pipeline_run", "sweep"]

# This guess is too unreliable for a gate. The table shows the direction, and lets the user change it.
_SCORE_NAME = re.compile(
    r"score|return|success|win_?rate|per_sec|correlation|pearson|spearman|jaccard|(?<![a-z])"
    r"(top_?\d+|ndcg|mrr|mcc|psnr|ssim|auprc|ap\d*|map\d*|em|exact_match|kappa|sensitivity|specificity"
    r"|hits?|pass@\d+|meteor|cider|dsc)(?![a-z])",
    re.IGNORECASE,
)


def group_id(number: int) -> str:
    """Returns a group's id as the API and the runs table's address spell it."""
    return f"{number:016x}"


def groups(
    search: Search, by: Grouping, metric: str | None, goal: str | None, offset: int, limit: int
) -> list[dict[str, Any]]:
    """Returns a page of groups, by their newest run. Without a ``goal``, each group infers its own."""
    runs = search.tables.runs
    newest = _newest_runs(search, by, offset, limit)
    members = (runs.c[by].in_(newest), *search.matching(runs))
    states: dict[int, dict[str, int]] = defaultdict(dict)
    counts = select(runs.c[by], runs.c.state, func.count()).where(*members).group_by(runs.c[by], runs.c.state)
    for group, state, count in search.connection.execute(counts):
        states[group][state] = count
    shown = search.shown(newest.values())
    goals: dict[int, str] = {}
    best: dict[int, int] = {}
    if metric is not None:
        goals = {group: goal or inferred_goal(metric, shown[run]) for group, run in newest.items()}
        for direction in set(goals.values()):
            best |= _best_runs(
                search, by, [group for group in goals if goals[group] == direction], metric, direction
            )
    shown |= search.shown(best.values())
    return [
        {
            "id": group_id(group),
            "name": group_name(shown[run], by),
            "total": sum(states[group].values()),
            "states": states[group],
            "newest": shown[run],
            "best": shown[best[group]] if group in best else None,
            "goal": goals.get(group),
        }
        for group, run in newest.items()
    ]


def inferred_goal(metric: str, run: dict[str, Any]) -> str:
    """Returns "min" or "max": the direction of the trial's study, or else the one that the name implies."""
    of_study: str | None = run["goals"].get(metric)
    is_score = _SCORE_NAME.search(metric) and not is_loss(metric)
    return of_study or goal_of(metric) or ("max" if is_score else "min")


def _best_runs(search: Search, by: Grouping, chosen: list[int], metric: str, goal: str) -> dict[int, int]:
    """Returns each group's best run. One that has stopped early wins only if none succeeded or is running."""
    runs, fields = search.tables.runs, search.tables.fields
    value = select(fields.c.number).where(
        fields.c.run == runs.c.id, fields.c.name == field_id("metric", storable(metric))
    )
    number = value.scalar_subquery()
    unfinished = case((runs.c.state.in_(("succeeded", "running")), 0), else_=1)
    best_first = number.desc() if goal == "max" else number.asc()
    order = (unfinished, best_first, runs.c.start.desc(), runs.c.id.desc())
    ranking = func.row_number().over(partition_by=runs.c[by], order_by=order).label("ranking")
    members = (runs.c[by].in_(chosen), *search.matching(runs), number.is_not(None))
    ranked = select(runs.c[by], runs.c.id, ranking).where(*members).subquery()
    return dict(
        search.connection.execute(select(ranked.c[by], ranked.c.id).where(ranked.c.ranking == 1)).all()
    )


def _newest_runs(search: Search, by: Grouping, offset: int, limit: int) -> dict[int, int]:
    """Returns each group's newest run. It stops at a full page, while GROUP BY would visit all runs."""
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


def group_name(run: dict[str, Any], by: Grouping) -> str:
    task = run["task"]
    if by == "pipeline_run":
        return f"{task['pipeline']} · {task['pipeline_run']}"
    if run["parent"] and not run["sweep"]:
        return f"{run['parent_name']} · {task['pipeline_run'] if task else run['parent']}"
    return str(run["sweep"] or f"{task['pipeline']}.{task['task']} · {task['pipeline_run']}")
