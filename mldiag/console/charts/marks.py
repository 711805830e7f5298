"""Captures, retries and events, each placed by both time and step."""

from __future__ import annotations

import bisect
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from mldiag.console.charts.reader import CurveRequest
from mldiag.model import names
from mldiag.store.profiles import profiles_of
from mldiag.store.read.arrangement import in_order_recorded
from mldiag.store.read.pieces import Piece
from mldiag.viewers.located import LocatedAttempt

MOST_MARKS = 1000

Clock = Callable[[], list[Piece]]  # called only where needed: it decodes a whole series


@dataclass(frozen=True)
class Mark:
    kind: Literal["capture", "retry", "event"]
    title: str
    message: str
    attempt: str
    time: float
    step: int | None
    end_time: float | None = None
    end_step: int | None = None


def marks_of(reading: CurveRequest) -> list[Mark]:
    """By time. Past the limit, retries are kept first, then captures, then the newest events."""
    marks: list[Mark] = []
    for attempt in reading.attempts:
        clock = functools.cache(functools.partial(_clock, reading, attempt))
        about = f" in {attempt.title.lower()}" if len(reading.attempts) > 1 else ""
        if attempt is not reading.attempts[0]:
            marks.append(_retry(attempt, clock(), _clock(reading, attempt, "loss")))
        marks += [*_captures(attempt, about, clock), *_events(attempt, about, clock)]
    marks.sort(key=lambda mark: (("retry", "capture", "event").index(mark.kind), -mark.time))
    return sorted(marks[:MOST_MARKS], key=lambda mark: mark.time)


def _clock(reading: CurveRequest, attempt: LocatedAttempt, rather: str = names.STEP_TIME) -> list[Piece]:
    """Points that tell when the attempt was where: those of ``rather``, or of the job's own series."""
    groups = reading.names_in(attempt)
    best = sorted(groups, key=lambda name: (name != rather, groups[name] == names.SYSTEM, name != "loss"))
    if not best:
        return []
    found = reading.arrangement(best[0])
    own = (piece for piece in (*found.kept, *found.replaced) if piece.attempt == attempt.number)
    return sorted(own, key=in_order_recorded)


def _retry(attempt: LocatedAttempt, *clocks: list[Piece]) -> Mark:
    step = min((clock[0].first_position for clock in clocks if clock), default=None)
    message = "It has recorded nothing." if step is None else f"It begins at step {step:,}."
    own = attempt.attempt
    return Mark("retry", f"{attempt.title} started", message, own.id, own.started_at, step)


def _captures(attempt: LocatedAttempt, about: str, clock: Clock) -> Iterator[Mark]:
    writers = attempt.writers
    updates = sorted((capture.updated_at, capture.session) for each in writers for capture in each.captures)
    ends = {session: at for at, session in updates}
    # Without the requests: one that no host has answered has no place on a chart, and listing costs money.
    for profile in profiles_of(writers, [], time.time(), str):
        if profile.state == "requested":
            continue
        first, last = profile.first_step, profile.last_step
        starts = [part.started_at for part in profile.parts if part.started_at is not None]
        start = min(starts) if starts else _time_of(clock(), first) or ends[profile.id]
        if first is None:
            end = ends[profile.id] if starts else None
            first, last = _step_at(clock(), start), None if end is None else _step_at(clock(), end)
        else:
            end = _time_of(clock(), last)
        facts = ", ".join([profile.trigger.replace("_", " "), profile.state])
        message = f"{profile.id}: {facts}" + (f" ({profile.reason})" if profile.reason else "")
        end = end and max(start, end)
        yield Mark("capture", f"Profile{about}", message, profile.attempt, start, first, end, last)


def _events(attempt: LocatedAttempt, about: str, clock: Clock) -> Iterator[Mark]:
    """A start and a good end are the edges of the chart already."""
    own = attempt.attempt
    ends = {host.name: host.state for host in own.hosts if host.state != "running"}
    for event in attempt.events:
        host = event["host"]
        kind: str = ends.get(host, "ended") if event["kind"] == "ended" else event["kind"]
        if kind in ("started", "succeeded"):
            continue
        title = kind.replace("_", " ").capitalize() + (f" on {host}" if len(own.hosts) > 1 else "") + about
        yield Mark("event", title, event["message"], own.id, event["time"], _step_at(clock(), event["time"]))


def _step_at(clock: list[Piece], at: float) -> int | None:
    """The position of the last point that was recorded by then."""
    if not clock:
        return None
    piece = clock[max(bisect.bisect_right(clock, at, key=lambda each: each.column.times[each.start]) - 1, 0)]
    row = max(bisect.bisect_right(piece.column.times, at, piece.start, piece.stop) - 1, piece.start)
    return piece._replace(start=row).first_position


def _time_of(clock: list[Piece], step: int | None) -> float | None:
    if step is None or not clock:
        return None
    piece = next((piece for piece in clock if piece.last_position >= step), clock[-1])
    return piece.column.times[min(piece.split(step)[1].start, piece.stop - 1)]
