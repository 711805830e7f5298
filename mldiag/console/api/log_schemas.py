"""Request and response schemas of the log routes."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from mldiag.console.rendering import Number
from mldiag.logs.definitions import MAX_NAME, Definition, Scope, full_name, plain_word
from mldiag.logs.entries import MAX_TEXT, Filter, Kind, Severity
from mldiag.logs.metric_points import StepSource

_Step = Annotated[int, Field(gt=-(2**63), lt=2**63)]
_ATTEMPT = "An attempt's id. By default, the newest."


class LogEntryFilter(BaseModel):
    """Selects log entries. An entry must match every field that is set."""

    model_config = ConfigDict(extra="forbid")

    kind: list[Kind] = Field(
        default=[], max_length=3, description="By default `output`, or with `name`, `metric` and `event`."
    )
    text: str = Field(default="", max_length=MAX_TEXT, description="Text to find, ignoring case.")
    name: str = Field(
        default="",
        max_length=MAX_TEXT,
        description="A metric's name or an event's kind, or the part of a name before a slash.",
    )
    min_step: _Step | None = Field(default=None, description="This step or later.")
    max_step: _Step | None = Field(default=None, description="This step or earlier.")
    host: str | None = Field(default=None, max_length=MAX_TEXT, description="Only this host.")
    rank: int | None = Field(
        default=None, ge=0, lt=2**31, description="This rank, and its host's entries that have no rank."
    )
    severity: Severity | None = Field(default=None, description="This or worse.")
    since: float | None = Field(default=None, description="At or after this time, in Unix seconds.")
    until: float | None = Field(default=None, description="At or before this time, in Unix seconds.")

    def as_filter(self) -> Filter:
        given = self.model_dump(include=LogEntryFilter.model_fields.keys() - {"kind"})
        return Filter(tuple(self.kind), **{**given, "host": self.host or None})


class LogQuery(LogEntryFilter):
    """A filter on one attempt's log."""

    attempt: str | None = Field(default=None, description=_ATTEMPT)


class LogPageQuery(LogQuery):
    """A request for one page of a filtered log."""

    cursor: str | None = Field(
        default=None,
        max_length=60_000,
        description="`start`, `end`, an entry's `id` (just before it), or a page's `before` or `after` "
        "under the same filter. By default `start`, or `end` when reading backward.",
    )
    direction: Literal["forward", "backward"] = Field(default="forward", description="From the cursor.")
    limit: int = Field(default=500, ge=1, le=5000, description="The maximum number of entries.")


class LogPageEntry(BaseModel):
    """A line of output, a metric value or an event."""

    id: str
    time: float
    kind: Kind
    host: str
    rank: int | None
    step: int | None = Field(description="For output and events: the step that the host had reached.")
    severity: Severity
    text: str
    stream: str | None = Field(description="For output: `stdout`, `stderr`, `output` for both, or `log`.")
    name: str | None = Field(description="A metric's name, or an event's kind.")
    value: Number | None


class LogPage(BaseModel):
    """One page of a log, with the cursors to continue from."""

    attempt: str
    entries: list[LogPageEntry] = Field(description="The oldest first, in either direction.")
    before: str = Field(description="The cursor to read backward from.")
    after: str = Field(description="The cursor to read forward from, now or later.")
    more: bool = Field(description="There may be more in this direction, even if this page is empty.")
    running: bool = Field(description="More may be stored later.")
    problems: list[str] = Field(description="Files that could not be read.")


class AttemptSearch(BaseModel):
    """The result of searching another attempt's log."""

    attempt: str
    title: str = Field(description="Such as `Try 2`.")
    matches: bool | None = Field(description="Null if there was no time to search all of it.")
    url: str = Field(description="The search in that attempt, relative to the console's root.")


class AttemptSearches(BaseModel):
    """The results of a search in a run's other attempts."""

    attempts: list[AttemptSearch] = Field(description="The newest first.")


class _Extraction(BaseModel):
    """How a log-based metric finds its value and step in a line."""

    number_after: str | None = Field(
        default=None,
        max_length=MAX_NAME,
        description="The word before the number, such as `loss`. Without it, matches are counted.",
    )
    step_after: str = Field(default="step", max_length=MAX_NAME, description="The word before a line's step.")

    def words(self) -> dict[str, Any]:
        number = None if self.number_after is None else plain_word(self.number_after)
        return {"number_after": number, "step_after": plain_word(self.step_after)}


class LogPreviewQuery(LogQuery, _Extraction):
    """A request to try out a log-based metric without saving it."""

    limit: int = Field(default=200, ge=1, le=1000, description="The maximum number of points.")


class NewLogMetric(_Extraction):
    """The definition of a log-based metric to save."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(description=f"At most {MAX_NAME} characters. It gets `log/` in front.")
    filter: LogEntryFilter = Field(default_factory=LogEntryFilter)
    scope: Scope = Field(
        default="run", description="`task` is every run of its task or, outside a pipeline, of its name."
    )

    def as_definition(self, author: str) -> Definition:
        wanted = self.filter.as_filter()
        return Definition(full_name(self.name), wanted, scope=self.scope, created_by=author, **self.words())


class LogMetric(NewLogMetric):
    """A saved log-based metric."""

    name: str = Field(description="Its name in the charts, with `log/`.")
    created_by: str
    created_at: float


class LogMetricList(BaseModel):
    """The log-based metrics that apply to a run."""

    metrics: list[LogMetric]
    problems: list[str] = Field(description="Files that could not be read.")


class LogSample(BaseModel):
    """A point of a log-based metric, with the line that it came from."""

    text: str
    step: int
    step_from: StepSource = Field(description="The line itself, the job's step, or the order of the matches.")
    value: Number


class LogPreview(BaseModel):
    """The points that a log-based metric would produce."""

    points: list[LogSample] = Field(description="The first, in the order of time.")
    complete: bool = Field(description="These are all that the attempt has so far.")
