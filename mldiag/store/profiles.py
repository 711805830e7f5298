"""Profile sessions, computed from their hosts' statuses and the requests that were made."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mldiag.model.captures import NO_RANK, UNFINISHED, Capture, CaptureState
from mldiag.model.requests import Request
from mldiag.store.formats.records import Status

_MOST_TELLING_FIRST: tuple[CaptureState, ...] = (*UNFINISHED, "failed", "done", "skipped", "expired")


@dataclass(frozen=True)
class Part:
    """One rank's share of a session. ``rank`` is None where no process of the host has answered."""

    host: str
    rank: int | None
    state: CaptureState
    reason: str | None
    first_step: int | None
    last_step: int | None
    started_at: float | None
    cut_off: bool
    profiler: str | None
    has_stacks: bool


@dataclass(frozen=True)
class Profile:
    id: str
    attempt: str
    trigger: str
    state: CaptureState
    first_step: int | None
    last_step: int | None
    hosts: list[str]
    path: str | None
    reason: str | None = None
    cut_off: bool = False
    ranks: list[int] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    requested_at: float | None = None


def profiles_of(
    statuses: Sequence[Status], requests: Iterable[Request], now: float, address: Callable[[str], str]
) -> list[Profile]:
    """One attempt's sessions. ``address`` gives the folder of a session's id."""
    sessions: dict[str, list[tuple[Status, Capture]]] = {}
    for status in statuses:
        for capture in status.captures:
            sessions.setdefault(capture.session, []).append((status, _as_it_stands(status, capture, now)))
    asked_at = {}
    for request in sorted(requests, key=lambda request: request.requested_at):
        asked_at[request.session] = request.requested_at
        answered = {status.writer for status, _ in sessions.get(request.session, ())}
        for status in statuses:
            if status.writer not in answered and status.writer in (request.writers or ()):
                sessions.setdefault(request.session, []).append((status, _unanswered(status, request, now)))
    return [_profile(found, address(session), asked_at.get(session)) for session, found in sessions.items()]


def _as_it_stands(status: Status, capture: Capture, now: float) -> Capture:
    if capture.state not in UNFINISHED or status.state(now) != "lost":
        return capture
    if capture.state == "requested":
        return dataclasses.replace(capture, state="expired", reason="the host was lost before it captured")
    return dataclasses.replace(
        capture, state="failed", reason="the host was lost before the capture was stored"
    )


def _unanswered(status: Status, request: Request, now: float) -> Capture:
    reason = None
    if status.state(now) != "running":
        reason = "the host's job ended before the request reached it"
    elif now > request.expires_at + status.stale_after:
        reason = "the host never read the request; its mldiag may be too old, or unable to read the store"
    state: CaptureState = "expired" if reason else "requested"
    return Capture(request.session, NO_RANK, request.trigger, state, now, reason=reason)


def _profile(found: list[tuple[Status, Capture]], folder: str, requested_at: float | None) -> Profile:
    found = [each for each in found if not each[1].bystander] or found
    parts = [_part(status.host, capture) for status, capture in found]
    parts.sort(key=lambda part: (part.rank is None, part.rank, part.host))
    telling = min(parts, key=lambda part: _MOST_TELLING_FIRST.index(part.state))
    took_part = [part for part in parts if part.state not in ("skipped", "expired")] or parts
    left_out = next((part for part in parts if part not in took_part), None)
    reason = telling.reason or (left_out and f"{_name(left_out)} took no part: {left_out.reason}")
    status, capture = found[0]
    return Profile(
        id=capture.session,
        attempt=status.attempt,
        trigger=capture.trigger,
        state=telling.state,
        first_step=telling.first_step,
        last_step=telling.last_step,
        hosts=sorted({part.host for part in took_part}),
        path=folder if any(part.state == "done" for part in parts) else None,
        reason=reason or None,
        cut_off=any(part.cut_off for part in parts),
        ranks=sorted({part.rank for part in took_part if part.rank is not None}),
        parts=parts,
        requested_at=requested_at,
    )


def _name(part: Part) -> str:
    return part.host if part.rank is None else f"rank {part.rank} on {part.host}"


def _part(host: str, capture: Capture) -> Part:
    shared = {each.name: getattr(capture, each.name) for each in dataclasses.fields(Part)[2:]}
    return Part(host, None if capture.rank == NO_RANK else capture.rank, **shared)


def profiled(steps: Iterable[int], rank: int, captures: Iterable[Capture]) -> list[bool]:
    """For each of a rank's steps, whether any rank's profiler slowed it."""
    spans = sorted(span for capture in captures if (span := capture.slowed_steps(rank)))
    firsts = [first for first, _ in spans]
    reaches = [-float("inf"), *itertools.accumulate((last for _, last in spans), max)]
    return [step <= reaches[bisect.bisect_right(firsts, step)] for step in steps]
