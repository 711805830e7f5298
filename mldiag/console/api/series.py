"""Routes for a run's metrics, and for their points as charts need them."""

from __future__ import annotations

import dataclasses
import difflib
import math
import re
from collections.abc import Collection
from typing import Annotated, Any

from fastapi import APIRouter, Query

from mldiag.console.api.series_schemas import RunMetrics, SeriesList
from mldiag.console.charts.arrays import Axis, ChartPoints
from mldiag.console.charts.builder import ChartBuilder
from mldiag.console.charts.clock import counts_training_steps
from mldiag.console.charts.downsample import ChartWindow
from mldiag.console.charts.marks import marks_of
from mldiag.console.charts.metric_display import Section, goal_by_name, section_of, sort_key, unit_of
from mldiag.console.charts.moments import Moment, find_moment
from mldiag.console.charts.reader import Curve, CurveCache, CurveKey, CurveRequest
from mldiag.console.request_context import Context, RunId, attempt_of, json_route
from mldiag.console.state import Console, chunk_cache_of, log_metrics_of
from mldiag.model.errors import NotFoundError, SettingError
from mldiag.model.names import LOG_METRIC, SOURCES, SYSTEM
from mldiag.viewers.located import LocatedAttempt, LocatedRun, polling_interval

router = APIRouter(tags=["Metrics"])

MAX_BUCKETS = 100_000  # in one response

OneAttempt = Annotated[str | None, Query(description="An attempt's id, for that attempt alone.")]
OneTry = Annotated[int | None, Query(alias="try", ge=1, description="A try's number, for that try alone.")]


def curves_of(console: Console) -> CurveCache:
    return CurveCache(console.service(chunk_cache_of))


@router.get("/runs/{run}/metrics", response_model=RunMetrics)
@json_route()
def list_metrics(
    context: Context, run_id: RunId, attempt: OneAttempt = None, number: OneTry = None
) -> object:
    """The metrics that a run has, its ranks and hosts, and the marks for its charts."""
    run = context.require_run(run_id)
    attempts = _attempts(run, attempt, number)
    with context.service(curves_of).request(attempts) as request:
        marks = marks_of(request)
    sections: dict[str, Section] = dict.fromkeys(context.service(log_metrics_of).names(run.stored), "logs")
    sections |= {name: section_of(name, group) for name, group in request.groups.items()}
    metrics = [
        {
            "name": name,
            "section": sections[name],
            "unit": unit_of(name, request.groups.get(name)),
            "goal": goal_by_name(name),
            "source": SOURCES[request.groups.get(name, LOG_METRIC)],
        }
        for name in sorted(sections, key=lambda name: sort_key(name, sections[name]))
    ]
    return {
        "name": attempts[-1].run.name,
        "state": attempts[-1].attempt.state,
        "started_at": attempts[0].attempt.started_at,
        "has_steps": any(writer.step is not None for each in attempts for writer in each.writers),
        "poll_seconds": polling_interval(run) if run.running else None,
        "metrics": metrics,
        "ranks": request.ranks,
        "hosts": request.hosts,
        "marks": list(map(dataclasses.asdict, marks)),
        "problems": [problem for each in run.stored for problem in each.problems],
    }


@router.get("/runs/{run}/series", response_model=SeriesList)
@json_route()
def read_series(
    context: Context,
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
    attempt: OneAttempt = None,
    number: OneTry = None,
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
) -> object:
    """The points of some metrics, as a chart draws them.

    A later attempt replaces a series from its first step onward. Replaced points come separately, in `faint`.

    A long range is cut into buckets of equal width, and each keeps its lowest and highest point. The first
    and last point stay too, as does the nearest one beyond either end. So do NaN and infinities; if they
    outnumber the buckets, each bucket keeps its first of each kind. A rank or host that did not record a
    metric gives no series. One response holds up to 100,000 buckets.
    """
    window = ChartWindow(x, -math.inf if start is None else start, math.inf if end is None else end, buckets)
    if window.start > window.end:
        raise SettingError(f"The range begins at {start}, after its end at {end}. Swap `from` and `to`.")
    ranks: list[int | None] = [*dict.fromkeys(rank)] if rank else [None]
    hosts: list[str | None] = [*dict.fromkeys(host)] if host else [None]
    if (asked := len(name) * max(len(ranks), len(hosts)) * buckets) > MAX_BUCKETS:
        raise SettingError(
            f"That makes {asked:,} buckets, and one response holds {MAX_BUCKETS:,}. "
            "Ask for fewer names, ranks, hosts or buckets."
        )
    run, logs = context.require_run(run_id), context.service(log_metrics_of)
    attempts = _attempts(run, attempt, number)
    with context.service(curves_of).request(attempts) as request:
        groups = request.groups
        logged = [] if all(each in groups for each in name) else logs.names(run.stored)
        chosen = [*dict.fromkeys(_resolve_name(each, {*groups, *logged}, run) for each in name)]
        wanted = [CurveKey(n, rank=each) for n in chosen if groups.get(n, SYSTEM) != SYSTEM for each in ranks]
        wanted += [CurveKey(n, host=each) for n in chosen if groups.get(n) == SYSTEM for each in hosts]
        series = [_series_json(request, curve) for curve in list(request.curves(wanted, window))]
    alone = attempts[0].attempt.id if attempt or number else None
    from_logs = {each: logs.arrangement(run.stored, each, alone) for each in chosen if each not in groups}
    printed = [Curve(n, ChartBuilder().build(found, window)) for n, found in from_logs.items() if found.kept]
    if printed:
        with context.service(curves_of).request(attempts) as request:
            series += [_series_json(request, curve) for curve in printed]
    return {"series": sorted(series, key=lambda each: chosen.index(each["name"]))}


@router.get("/runs/{run}/moment", response_model=Moment)
@json_route()
def find_step(
    context: Context,
    run_id: RunId,
    step: Annotated[int, Query(ge=-(2**62), le=2**62, description="The script's own, or the training step.")],
    name: Annotated[str | None, Query(max_length=1000, description="The metric to look in first.")] = None,
    time: Annotated[
        float | None, Query(allow_inf_nan=False, description="Unix seconds, if the step occurs repeatedly.")
    ] = None,
    attempt: OneAttempt = None,
    number: OneTry = None,
) -> object:
    """When a run was at a step, with a range of time around it in which to read any of its series."""
    attempts = _attempts(context.require_run(run_id), attempt, number)
    with context.service(curves_of).request(attempts) as request:
        return dataclasses.asdict(find_moment(request, step, name, time))


def _attempts(run: LocatedRun, attempt_id: str | None, number: int | None) -> list[LocatedAttempt]:
    if number is None:
        return [attempt_of(run, attempt_id)] if attempt_id else run.attempts
    if chosen := run.choose(number, attempt_id or None):
        return [chosen]
    known = ", ".join(each.title.lower() for each in run.attempts)
    raise NotFoundError(f"Run {run.id} has no such try. It has: {known}.")


def _resolve_name(name: str, known: Collection[str], run: LocatedRun) -> str:
    if name in known:
        return name
    for each in known:  # a URL cannot hold half of a surrogate pair
        if re.sub("[\ud800-\udfff]", "\ufffd", each) == name:
            return each
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "The route `metrics` lists the names."
    raise NotFoundError(f"Run {run.id} has no metric {name!r}. {hint}")


def _series_json(request: CurveRequest, curve: Curve) -> dict[str, Any]:
    chart, sample = curve.chart, curve.chart.sample
    return {
        "name": curve.name,
        "rank": curve.rank,
        "host": curve.host,
        "count": sample.size,
        "non_finite": sample.non_finite,
        **_columns(sample.points),
        "steps": chart.steps,
        "means": None if sample.means is None else sample.means.tolist(),
        "timing": curve.timing,
        "profiled": curve.profiled,
        "counts_training_steps": counts_training_steps(request, chart.last),
        "passes": chart.passes,
        "replaced": chart.replaced,
        "overtaken": chart.overtaken,
        "faint": list(map(_columns, chart.faint)),
    }


def _columns(points: ChartPoints) -> dict[str, Any]:
    return {key: each.tolist() for key, each in zip(("positions", "times", "values"), points, strict=True)}
