"""Decides when silence is a hang. It asks for stacks, so it takes seconds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mldiag.agent.health.stacks import Stacks
from mldiag.analysis.health.hangs import Stack, behind, has_a_reason, moves
from mldiag.analysis.health.pace import Silence
from mldiag.model.quantities import describe_seconds

_LOOKS = 3


class Hang(NamedTuple):
    silent: dict[int, float]  # since when each of its ranks has been
    stop_at: float
    pids: list[int]
    behind: int | None
    message: str
    stacks: list[Stack]


class HangFinder:
    def __init__(self, stacks: Stacks, shortest: float, peers_steps: Callable[[], dict[int, int]]) -> None:
        self._stacks, self._shortest, self._peers_steps = stacks, shortest, peers_steps
        self._next_look = 0.0

    def find(
        self, silences: Mapping[int, Silence], steps: Mapping[int, int], now: float, output_at: float
    ) -> Hang | None:
        silent = {rank: each.since for rank, each in silences.items() if now - each.since > each.limit()}
        if not silent or now < self._next_look:
            return None
        self._next_look = now + self._shortest / 2
        everyone = self._stacks.ask()
        stacks = [stack for stack in everyone if stack.trains and stack.rank in silent]
        if len(silent) < len(silences):  # while others train, one that waits for them has only finished first
            stacks = [stack for stack in stacks if not (stack.waits or stack.occupied)]
        if not stacks:
            return None
        silent = {stack.rank: silent[stack.rank] for stack in stacks}
        theirs, seconds = [silences[rank] for rank in silent], now - max(silent.values())
        limit = max(each.limit(patient=True) for each in theirs)
        if seconds < limit:
            if (
                now - output_at < self._shortest
                or has_a_reason([stacks])
                or has_a_reason(self._looks(stacks))
            ):
                for each in theirs:
                    each.excuse(now)
            if any(now - each.unexplained_since <= each.limit() for each in theirs):
                return None
            limit = max(each.limit() for each in theirs)
        known = {**self._peers_steps(), **steps}
        last = behind({r: step for r, step in known.items() if r in silent or r not in steps}, stacks)
        return Hang(
            silent,
            now + limit,
            [stack.pid for stack in stacks],
            last,
            _message(seconds, known, last, stacks),
            everyone,
        )

    def stands_still(self, hang: Hang, now: float, output_at: float) -> bool:
        """The last check before a job is stopped. Whatever it is named, work that shows life goes on."""
        if now < self._next_look or now - output_at < self._shortest:
            return False
        self._next_look = now + self._shortest / 2
        stacks = [stack for stack in self._stacks.ask() if stack.pid in hang.pids]
        if all(stack.finished and not stack.waits for stack in stacks):
            return False  # its training is over, and an upload may be silent for any time
        return not moves(self._looks(stacks))

    def _looks(self, first: list[Stack]) -> list[list[Stack]]:
        pids = {stack.pid for stack in first}
        return [
            first,
            *([each for each in self._stacks.ask() if each.pid in pids] for _ in range(_LOOKS - 1)),
        ]


def _message(seconds: float, steps: Mapping[int, int], rank: int | None, stacks: list[Stack]) -> str:
    text = f"no step for {describe_seconds(seconds)} after step {max(steps[stack.rank] for stack in stacks)}"
    own = next((stack for stack in stacks if stack.rank == rank), None)
    if rank is None or len(steps) == 1:
        if all(stack.waits for stack in stacks) and len(steps) > 1:
            return f"{text}; this host's ranks all wait in a collective, {stacks[0].place}"
        return f"{text}; the job stands {stacks[0].place}"
    return f"{text}; rank {rank} is behind, at step {steps[rank]}" + (f", {own.place}" if own else "")
