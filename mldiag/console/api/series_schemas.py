"""Response schemas of the routes for metrics and series."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from mldiag.console.charts.marks import ChartMark
from mldiag.console.charts.metric_display import Section, Unit
from mldiag.console.rendering import Number
from mldiag.model.states import State


class Metric(BaseModel):
    """A metric's name, with its section of the page, its unit and its source."""

    name: str
    section: Section = Field(
        description="A `system` metric has a series for each host; others, for each rank."
    )
    unit: Unit | None
    goal: Literal["min", "max"] | None = Field(description="Which end is best, if its name shows that.")
    source: str = Field(description="Where its values come from, in words, such as `printed lines`.")


class RunMetrics(BaseModel):
    """What a run's charts need before they request any points."""

    name: str = Field(description="The run's name.")
    state: State = Field(description="Of the chosen attempt, or the newest.")
    started_at: float = Field(description="Of the chosen attempt, or the first.")
    has_steps: bool
    poll_seconds: float | None = Field(description="When to ask again. Null once nothing is running.")
    metrics: list[Metric]
    ranks: list[int]
    hosts: list[str]
    marks: list[ChartMark] = Field(description="Captures, retries and events, by time. At most 1,000.")
    problems: list[str] = Field(description="Files that are left out.")


class SupersededPoints(BaseModel):
    """Points that were replaced or overtaken, which a chart draws faintly."""

    positions: list[int]
    times: list[float]
    values: list[Number]


class ChartSeries(BaseModel):
    """The points of one metric on one rank or host. Its lists are columns, in the order of `x`."""

    name: str
    rank: int | None = Field(description="Null for a system metric and for a log-based one.")
    host: str | None = Field(description="Null for a log-based metric, and where attempts differ in it.")
    count: int = Field(description="The points in the range, before downsampling.")
    non_finite: int = Field(description="How many of those are NaN or infinite.")
    steps: list[int] = Field(description="As the script gave them.")
    positions: list[int] = Field(
        description="The steps, with each pass laid after the one before. `x=step` means these."
    )
    times: list[float] = Field(description="Unix seconds.")
    values: list[Number]
    means: list[Number] | None = Field(
        description="For each point, the mean of its bucket's finite values. Null unless it is downsampled."
    )
    timing: list[Literal["host", "device"]] | None = Field(description="For measured step time.")
    profiled: list[bool] | None = Field(description="For speed figures: whether a profiler slowed the step.")
    counts_training_steps: bool = Field(
        description="False if its positions count something else, such as epochs. Then place marks by time."
    )
    passes: int = Field(description="More than 1 if the steps start again, as they may in each epoch.")
    replaced: int = Field(description="How many points a retry or a rollback has replaced.")
    overtaken: int = Field(
        description="How many points the script went back over, for a reason that is not known."
    )
    faint: list[SupersededPoints] = Field(
        description="The replaced and the overtaken points, downsampled alike."
    )


class SeriesList(BaseModel):
    """The requested series that the run has."""

    series: list[ChartSeries]
