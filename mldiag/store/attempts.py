"""Attempts, hosts and profile sessions, computed from their writers' statuses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mldiag.model.captures import UNFINISHED, Capture, CaptureState
from mldiag.model.states import Outcome, State, combined_state
from mldiag.store.records import Status

_MOST_TELLING_FIRST: tuple[CaptureState, ...] = (*UNFINISHED, "failed", "done", "skipped")


@dataclass(frozen=True)
class Host:
    name: str
    state: State
    exit_code: int | None
    signal: str | None
    error: str | None
    ranks: list[int]
    step: int | None
    heartbeat_at: float


@dataclass(frozen=True)
class Attempt:
    id: str
    number: int  # from 1, by start
    try_number: int | None  # the orchestrator's own count, if it has one
    state: State
    exit_code: int | None
    signal: str | None
    error: str | None
    started_at: float
    ended_at: float | None
    step: int | None
    last_metrics: dict[str, float]
    step_timing: str | None  # "device", or "host" where the step time may be only that of dispatching
    hosts: list[Host]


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


def by_attempt(statuses: Iterable[Status]) -> dict[str, list[Status]]:
    """Attempts, and the writers in each, in the order of their start."""
    groups: dict[str, list[Status]] = {}
    for status in sorted(statuses, key=lambda status: (status.started_at, status.writer)):
        groups.setdefault(status.attempt, []).append(status)
    return groups


def lowest_rank(status: Status) -> float:
    return min(status.ranks, default=float("inf"))


def attempt_of(statuses: Sequence[Status], number: int, now: float) -> Attempt:
    # An agent that was started again on the same host speaks for it.
    latest = sorted({status.host: status for status in statuses}.values(), key=lambda s: s.ended_at or now)
    hosts = [_host_of(status, now) for status in latest]
    state = combined_state(host.state for host in hosts)
    decisive = next(host for host in hosts if host.state == state)
    leader = min(reversed(statuses), key=lowest_rank)
    return Attempt(
        id=leader.attempt,
        number=number,
        try_number=leader.try_number,
        state=state,
        exit_code=decisive.exit_code,
        signal=decisive.signal,
        error=decisive.error,
        started_at=statuses[0].started_at,
        ended_at=None if state == "running" else max(s.ended_at or s.heartbeat_at for s in latest),
        step=leader.step,
        last_metrics=leader.last_metrics,
        step_timing=leader.step_timing,
        hosts=sorted(hosts, key=lambda host: host.name),
    )


def _host_of(status: Status, now: float) -> Host:
    end = status.outcome or Outcome(status.state(now))
    return Host(
        status.host,
        end.state,
        end.exit_code,
        end.signal,
        end.error,
        status.ranks,
        status.step,
        status.heartbeat_at,
    )


def profiles_of(statuses: Sequence[Status], now: float, address: Callable[[str], str]) -> list[Profile]:
    """One attempt's sessions. ``address`` gives the folder of a session's id."""
    sessions: dict[str, list[tuple[Status, Capture]]] = {}
    for status in statuses:
        for capture in status.captures:
            sessions.setdefault(capture.session, []).append((status, capture))
    profiles = []
    for session, parts in sessions.items():
        status, capture = min(parts, key=lambda part: _MOST_TELLING_FIRST.index(part[1].state))
        state, reason = capture.state, capture.reason
        if state in UNFINISHED and status.state(now) == "lost":
            state, reason = "failed", "the host was lost before the capture was stored"
        took_part = [part for part in parts if part[1].state != "skipped"] or parts
        profiles.append(
            Profile(
                id=session,
                attempt=status.attempt,
                trigger=capture.trigger,
                state=state,
                first_step=capture.first_step,
                last_step=capture.last_step,
                hosts=sorted({status.host for status, _ in took_part}),
                path=address(session) if any(part[1].state == "done" for part in parts) else None,
                reason=reason,
                cut_off=any(part[1].cut_off for part in parts),
                ranks=sorted({capture.rank for _, capture in took_part}),
            )
        )
    return profiles
