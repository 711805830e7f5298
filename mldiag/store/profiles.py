"""A run's profile sessions, computed from its hosts' statuses and the stored capture requests."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mldiag.model.captures import NO_RANK, UNFINISHED, Capture, CaptureState
from mldiag.model.requests import Request
from mldiag.store.formats.records import Status

_STATE_PRECEDENCE: tuple[CaptureState, ...] = (*UNFINISHED, "failed", "done", "skipped", "expired")


@dataclass(frozen=True)
class Part:
    """One rank's capture in a profile session. Its fields mean the same as those of ``Profile``."""

    host: str
    rank: int | None  # None if no process of the host has answered
    state: CaptureState
    reason: str | None
    first_step: int | None
    last_step: int | None
    started_at: float | None  # Unix seconds
    cut_off: bool
    profiler: str | None  # such as "torch" or "jax"
    has_stacks: bool  # whether Python stacks were stored too


@dataclass(frozen=True)
class Profile:
    """One profile session: the captures that a run's ranks made of the same steps or seconds."""

    id: str
    attempt: str  # the attempt's id
    trigger: str  # what started it, such as "scheduled"
    state: CaptureState
    first_step: int | None
    last_step: int | None
    hosts: list[str]  # the hosts that took part
    path: str | None  # the folder with its traces, once a rank has stored one
    reason: str | None = None  # why it failed, or why a rank took no part
    cut_off: bool = False  # whether a capture ended before its planned end
    ranks: list[int] = field(default_factory=list)  # the ranks that took part
    parts: list[Part] = field(default_factory=list)  # one for each rank, the lowest first
    requested_at: float | None = None  # Unix seconds, if it was requested through the store


def profiles_of(
    statuses: Sequence[Status], requests: Iterable[Request], now: float, address: Callable[[str], str]
) -> list[Profile]:
    """Returns one attempt's sessions, the earliest first. ``address`` maps a session's id to its folder."""
    sessions: dict[str, list[tuple[Status, Capture]]] = {}
    for status in statuses:
        for capture in status.captures:
            sessions.setdefault(capture.session, []).append((status, _current_capture(status, capture, now)))
    requested_at = {}
    for request in sorted(requests, key=lambda request: request.requested_at):
        requested_at[request.session] = request.requested_at
        answered = {status.writer for status, _ in sessions.get(request.session, ())}
        for status in statuses:
            if status.writer not in answered and status.writer in (request.writers or ()):
                sessions.setdefault(request.session, []).append((status, _unanswered(status, request, now)))

    def began(session: str) -> float:
        captures = [capture for _, capture in sessions[session]]
        starts = [capture.started_at for capture in captures if capture.started_at is not None]
        return min(starts) if starts else requested_at.get(session, min(c.updated_at for c in captures))

    return [
        _profile(sessions[each], address(each), requested_at.get(each))
        for each in sorted(sessions, key=began)
    ]


def _current_capture(status: Status, capture: Capture, now: float) -> Capture:
    """Returns the capture, as expired or failed if its host was lost before it finished."""
    if capture.state not in UNFINISHED or status.state(now) != "lost":
        return capture
    if capture.state == "requested":
        return dataclasses.replace(capture, state="expired", reason="the host was lost before it captured")
    reason = "the host was lost before the capture was stored"
    return dataclasses.replace(capture, state="failed", reason=reason)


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
    decisive = min(parts, key=lambda part: _STATE_PRECEDENCE.index(part.state))
    took_part = [part for part in parts if part.state not in ("skipped", "expired")] or parts
    left_out = next((part for part in parts if part not in took_part), None)
    reason = decisive.reason or (left_out and f"{_name(left_out)} took no part: {left_out.reason}")
    status, capture = found[0]
    return Profile(
        id=capture.session,
        attempt=status.attempt,
        trigger=capture.trigger,
        state=decisive.state,
        first_step=decisive.first_step,
        last_step=decisive.last_step,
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
    """Returns, for each of a rank's steps, whether any rank's profiler slowed it."""
    spans = sorted(span for capture in captures if (span := capture.slowed_steps(rank)))
    firsts = [first for first, _ in spans]
    reaches = [-float("inf"), *itertools.accumulate((last for _, last in spans), max)]
    return [step <= reaches[bisect.bisect_right(firsts, step)] for step in steps]
