"""A run's metrics, and their points as charts need them."""

from __future__ import annotations

import dataclasses
import difflib
import math
import re
from collections.abc import Collection
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from mldiag.console.api.logs import chunk_cache_of, log_metrics_of
from mldiag.console.api.series_shapes import RunMetrics, SeriesList
from mldiag.console.charts.arrays import Axis, Points
from mldiag.console.charts.downsample import Window
from mldiag.console.charts.drawing import Drawing
from mldiag.console.charts.kinds import Section, place_of, section_of, unit_of
from mldiag.console.charts.marks import marks_of
from mldiag.console.charts.reader import Curve, Curves, Wanted
from mldiag.console.rendering import as_json
from mldiag.console.request_context import RunId, Visiting, attempt_of
from mldiag.console.state import Console
from mldiag.model.errors import NotFoundError, SettingError
from mldiag.model.names import SYSTEM
from mldiag.viewers.located import LocatedAttempt, LocatedRun, polling_interval

router = APIRouter(tags=["Metrics"])

MOST_BUCKETS = 100_000  # in one answer

Alone = Annotated[str | None, Query(description="An attempt's id, for that attempt alone.")]
Try = Annotated[int | None, Query(alias="try", ge=1, description="A try's number, for that try alone.")]


def curves_of(console: Console) -> Curves:
    return Curves(console.part(chunk_cache_of))


@router.get("/runs/{run}/metrics", response_model=RunMetrics)
async def list_metrics(visit: Visiting, run_id: RunId, attempt: Alone = None, number: Try = None) -> Response:
    """The metrics that a run has, its ranks and hosts, and the marks for its charts."""

    def read() -> Response:
        run = visit.open(run_id)
        attempts = _attempts(run, attempt, number)
        with visit.console.part(curves_of).reading(attempts) as reading:
            marks = marks_of(reading)
        sections: dict[str, Section] = dict.fromkeys(
            visit.console.part(log_metrics_of).names(run.stored), "logs"
        )
        sections |= {name: section_of(name, group) for name, group in reading.groups.items()}
        metrics = [
            {"name": name, "section": sections[name], "unit": unit_of(name, reading.groups.get(name))}
            for name in sorted(sections, key=lambda name: place_of(name, sections[name]))
        ]
        return as_json(
            {
                "name": attempts[-1].run.name,
                "state": attempts[-1].attempt.state,
                "started_at": attempts[0].attempt.started_at,
                "has_steps": any(writer.step is not None for each in attempts for writer in each.writers),
                "poll_seconds": polling_interval(run) if run.running else None,
                "metrics": metrics,
                "ranks": reading.ranks,
                "hosts": reading.hosts,
                "marks": list(map(dataclasses.asdict, marks)),
                "problems": [problem for each in run.stored for problem in each.problems],
            }
        )

    return await visit.patiently(read)


@router.get("/runs/{run}/series", response_model=SeriesList)
async def read_series(
    visit: Visiting,
    run_id: RunId,
    name: Annotated[list[str], Query(max_length=100, description="A metric's name. Repeat it for several.")],
    rank: Annotated[
        list[int] | None,
        Query(
            max_length=64, description="Repeat it for several. By default, the lowest that has the metric."
        ),
    ] = None,
    host: Annotated[
        list[str] | None,
        Query(max_length=64, description="For system metrics. Repeat it for several. By default, rank 0's."),
    ] = None,
    attempt: Alone = None,
    number: Try = None,
    x: Annotated[
        Axis, Query(description="What the range and the buckets are in. Time is Unix seconds.")
    ] = "step",
    start: Annotated[
        float | None, Query(alias="from", allow_inf_nan=False, description="The range's start, included.")
    ] = None,
    end: Annotated[
        float | None, Query(alias="to", allow_inf_nan=False, description="The range's end, included.")
    ] = None,
    buckets: Annotated[
        int, Query(ge=1, le=10_000, description="A range with up to twice as many points comes whole.")
    ] = 500,
) -> Response:
    """The points of some metrics, as a chart draws them.

    A later attempt replaces a series from its first step onward. Replaced points come apart, in `faint`.

    A long range is cut into buckets of equal width, and each keeps its lowest and highest point. The first
    and last point stay too, as does the nearest one beyond either end. So do NaN and infinities; if they
    outnumber the buckets, each bucket keeps its first of each kind. A rank or host that did not record a
    metric gives no series. One answer holds up to 100,000 buckets.
    """
    window = Window(x, -math.inf if start is None else start, math.inf if end is None else end, buckets)
    if window.start > window.end:
        raise SettingError(f"The range begins at {start}, after its end at {end}. Swap `from` and `to`.")
    ranks: list[int | None] = [*dict.fromkeys(rank)] if rank else [None]
    hosts: list[str | None] = [*dict.fromkeys(host)] if host else [None]
    if (asked := len(name) * max(len(ranks), len(hosts)) * buckets) > MOST_BUCKETS:
        raise SettingError(
            f"That makes {asked:,} buckets, and one answer holds {MOST_BUCKETS:,}. "
            "Ask for fewer names, ranks, hosts or buckets."
        )

    def read() -> Response:
        run, logs = visit.open(run_id), visit.console.part(log_metrics_of)
        attempts = _attempts(run, attempt, number)
        with visit.console.part(curves_of).reading(attempts) as reading:
            groups = reading.groups
            logged = [] if all(each in groups for each in name) else logs.names(run.stored)
            chosen = [*dict.fromkeys(_known(each, {*groups, *logged}, run) for each in name)]
            wanted = [
                Wanted(n, rank=each) for n in chosen if groups.get(n, SYSTEM) != SYSTEM for each in ranks
            ]
            wanted += [Wanted(n, host=each) for n in chosen if groups.get(n) == SYSTEM for each in hosts]
            curves = list(reading.curves(wanted, window))
        alone = attempts[0].attempt.id if attempt or number else None
        from_logs = {each: logs.arrangement(run.stored, each, alone) for each in chosen if each not in groups}
        curves += [Curve(n, Drawing().picture(found, window)) for n, found in from_logs.items() if found.kept]
        curves.sort(key=lambda curve: chosen.index(curve.name))
        return as_json({"series": list(map(_plain, curves))})

    return await visit.patiently(read)


def _attempts(run: LocatedRun, attempt_id: str | None, number: int | None) -> list[LocatedAttempt]:
    if number is None:
        return [attempt_of(run, attempt_id)] if attempt_id else run.attempts
    if chosen := run.choose(number, attempt_id or None):
        return [chosen]
    known = ", ".join(each.title.lower() for each in run.attempts)
    raise NotFoundError(f"Run {run.id} has no such try. It has: {known}.")


def _known(name: str, known: Collection[str], run: LocatedRun) -> str:
    if name in known:
        return name
    for each in known:  # an address cannot hold half of a surrogate pair
        if re.sub("[\ud800-\udfff]", "\ufffd", each) == name:
            return each
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "The route `metrics` lists the names."
    raise NotFoundError(f"Run {run.id} has no metric {name!r}. {hint}")


def _plain(curve: Curve) -> dict[str, Any]:
    picture, sample = curve.picture, curve.picture.sample
    return {
        "name": curve.name,
        "rank": curve.rank,
        "host": curve.host,
        "count": sample.size,
        "non_finite": sample.non_finite,
        **_columns(sample.points),
        "steps": picture.steps,
        "means": None if sample.means is None else sample.means.tolist(),
        "timing": curve.timing,
        "profiled": curve.profiled,
        "passes": picture.passes,
        "replaced": picture.replaced,
        "overtaken": picture.overtaken,
        "faint": list(map(_columns, picture.faint)),
    }


def _columns(points: Points) -> dict[str, Any]:
    return {key: each.tolist() for key, each in zip(("positions", "times", "values"), points, strict=True)}
