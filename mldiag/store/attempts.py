"""Attempts, hosts and profile sessions, computed from their writers' statuses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mldiag.model.states import Outcome, State, combined_state
from mldiag.store.formats.records import Status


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


def by_attempt(statuses: Iterable[Status]) -> dict[str, list[Status]]:
    """Attempts, and the writers in each, in the order of their start."""
    groups: dict[str, list[Status]] = {}
    for status in sorted(statuses, key=lambda status: (status.started_at, status.writer)):
        groups.setdefault(status.attempt, []).append(status)
    return groups


def lowest_rank(status: Status) -> float:
    return min(status.ranks, default=float("inf"))


def made_steps(statuses: Iterable[Status]) -> bool:
    """Whether an attempt began to train. A value that it records before its loop lies at step 0."""
    return any(status.step or status.step_timing for status in statuses)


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
