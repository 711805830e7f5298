"""Finds the captures, retries and events to mark on a run's charts."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from mldiag.console.charts.clock import clock_of, step_at, time_of
from mldiag.console.charts.reader import CurveRequest
from mldiag.store.profiles import profiles_of
from mldiag.store.read.segments import Segment
from mldiag.viewers.located import LocatedAttempt

MAX_MARKS = 1000

Clock = Callable[[], list[Segment]]  # called only where needed: it decodes a whole series


@dataclass(frozen=True)
class ChartMark:
    """A capture, retry or event to mark on a chart, placed by both time and step."""

    kind: Literal["capture", "retry", "event"]
    title: str
    message: str
    attempt: str
    time: Annotated[float, Field(description="Unix seconds.")]
    step: Annotated[int | None, Field(description="Null if the attempt recorded nothing.")]
    end_time: float | None
    end_step: int | None


def marks_of(request: CurveRequest) -> list[ChartMark]:
    """Returns the marks by time. Over the limit, it keeps retries, then captures, then the newest events."""
    marks: list[ChartMark] = []
    for attempt in request.attempts:
        clock = functools.cache(functools.partial(clock_of, request, attempt))
        about = f" in {attempt.title.lower()}" if len(request.attempts) > 1 else ""
        if attempt is not request.attempts[0]:
            marks.append(_retry(attempt, clock(), clock_of(request, attempt, "loss")))
        marks += [*_captures(attempt, about, clock), *_events(attempt, about, clock)]
    marks.sort(key=lambda mark: (("retry", "capture", "event").index(mark.kind), -mark.time))
    return sorted(marks[:MAX_MARKS], key=lambda mark: mark.time)


def _retry(attempt: LocatedAttempt, *clocks: list[Segment]) -> ChartMark:
    step = min((clock[0].first_position for clock in clocks if clock), default=None)
    message = "It has recorded nothing." if step is None else f"It begins at step {step:,}."
    own = attempt.attempt
    return ChartMark("retry", f"{attempt.title} started", message, own.id, own.started_at, step, None, None)


def _captures(attempt: LocatedAttempt, about: str, clock: Clock) -> Iterator[ChartMark]:
    writers = attempt.writers
    updates = sorted((capture.updated_at, capture.session) for each in writers for capture in each.captures)
    ends = {session: at for at, session in updates}
    # Without the requests: one that no host has answered has no place on a chart, and listing costs money.
    for profile in profiles_of(writers, [], time.time(), str):
        if profile.state == "requested":
            continue
        first, last = profile.first_step, profile.last_step
        starts = [part.started_at for part in profile.parts if part.started_at is not None]
        start = min(starts) if starts else time_of(clock(), first) or ends[profile.id]
        if first is None:
            end = ends[profile.id] if starts else None
            first, last = step_at(clock(), start), None if end is None else step_at(clock(), end)
        else:
            end = time_of(clock(), last)
        facts = ", ".join([profile.trigger.replace("_", " "), profile.state])
        message = f"{profile.id}: {facts}" + (f" ({profile.reason})" if profile.reason else "")
        end = end and max(start, end)
        yield ChartMark("capture", f"Profile{about}", message, profile.attempt, start, first, end, last)


def _events(attempt: LocatedAttempt, about: str, clock: Clock) -> Iterator[ChartMark]:
    """Yields event marks, except for the start and a successful end, which are the chart's edges."""
    own = attempt.attempt
    ends = {host.name: host.state for host in own.hosts if host.state != "running"}
    for event in attempt.events:
        host = event["host"]
        kind: str = ends.get(host, "ended") if event["kind"] == "ended" else event["kind"]
        if kind in ("started", "succeeded"):
            continue
        title = kind.replace("_", " ").capitalize() + (f" on {host}" if len(own.hosts) > 1 else "") + about
        step = step_at(clock(), event["time"])
        yield ChartMark("event", title, event["message"], own.id, event["time"], step, None, None)
