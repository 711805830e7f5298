"""Routes that tell runs apart by their config, and set a metric against it."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from mldiag.console.api.search import Filters, query_index
from mldiag.console.api.search_schemas import IndexState
from mldiag.console.charts.metric_display import Unit, unit_of_last_value
from mldiag.console.rendering import Number
from mldiag.console.request_context import Context, json_route
from mldiag.index.search import Search
from mldiag.index.sweeps import MAX_KEYS, MAX_RUNS, read_runs, sweep_of, titles_of
from mldiag.model.states import State

router = APIRouter(tags=["Runs"])

MAX_NAMED_RUNS = 200  # their ids must fit into an address
RunIds = Annotated[
    tuple[str, ...], Query(max_length=MAX_NAMED_RUNS, description="A run's id; may be repeated.")
]


class SweepKey(BaseModel):
    """A config key that varies, as an axis."""

    name: str
    scale: Literal["linear", "log", "category"]
    categories: dict[str, str] | None = Field(description="Its values as text, each with a short form.")


class SweepMetric(BaseModel):
    """A metric that some runs of a sweep have."""

    name: str
    runs: int


class SweepRun(BaseModel):
    """One run of a sweep."""

    id: str
    name: str
    title: str = Field(description="What tells it from the sweep's other runs.")
    state: State
    failure: str | None
    non_finite_loss: str | None = Field(description="The name of a loss whose last value is NaN or infinite.")
    started_at: float
    value: Number | None = Field(description="Its last value of the metric. Null if it has none.")
    config: dict[str, str] = Field(description="Its values of the keys that vary, as text.")


class Sweep(BaseModel):
    """One metric of some runs, with the config that varies among them."""

    name: str | None = Field(description="Of the sweep, pipeline run or script that all the runs share.")
    group: str | None = Field(description="The id of the sweep that they are all in, as in `/run-groups`.")
    total: int = Field(description=f"How many runs match. The newest {MAX_RUNS:,} are read.")
    left_out: int = Field(description="How many of them are beyond that limit.")
    metrics: list[SweepMetric] = Field(description="The most telling first.")
    metric: str | None
    unit: Unit | None
    goal: Literal["min", "max"]
    best: str | None = Field(description="A run's id, chosen as in `/run-groups`.")
    keys: list[SweepKey] = Field(
        description=f"At most {MAX_KEYS}. Paths and ids count if nothing else varies."
    )
    key_count: int
    runs: list[SweepRun] = Field(description="By start. A task is left out if its child runs are here.")
    index: IndexState


class TitledRun(BaseModel):
    """How a run is shown among the other runs of a request."""

    id: str
    name: str
    label: str = Field(description="The config that differs, or else its pipeline run or a number.")
    title: str = Field(description="The name and the label, without what all the runs share.")


class RunTitles(BaseModel):
    """The runs that were found and that you may read."""

    runs: list[TitledRun]
    index: IndexState


@router.get("/sweep", response_model=Sweep)
@json_route()
def read_sweep(
    context: Context,
    filters: Filters,
    run: RunIds = (),
    metric: Annotated[
        str | None, Query(max_length=1000, description="By default, the objective or a held-out result.")
    ] = None,
    goal: Annotated[Literal["min", "max"] | None, Query(description="Which end of it is best.")] = None,
) -> object:
    """Each run's last value of a metric, with the config that varies. It takes the filters of `/runs`."""

    def query(search: Search) -> dict[str, Any]:
        runs, total = read_runs(search, run)
        sweep = sweep_of(runs, metric, goal)
        unit = unit_of_last_value(sweep["metric"] or "")
        return sweep | {"total": total, "left_out": total - len(runs), "unit": unit}

    return query_index(context, filters, query)


@router.get("/run-titles", response_model=RunTitles)
@json_route()
def list_run_titles(context: Context, run: RunIds = ()) -> object:
    """Distinct titles for some runs, made from the config in which they differ from each other."""

    def query(search: Search) -> dict[str, Any]:
        runs = read_runs(search, run)[0] if run else []
        titled = zip(runs, titles_of(runs), strict=True)
        return {
            "runs": [{"id": r["id"], "name": t.name, "label": t.label, "title": t.short} for r, t in titled]
        }

    return query_index(context, {}, query)
