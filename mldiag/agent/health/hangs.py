"""Decides whether a job that makes no steps is hung. It asks for stacks, which takes seconds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from mldiag.agent.health.stacks import StackCollector
from mldiag.analysis.health.hangs import Stack, behind, is_pause_explained, moves
from mldiag.analysis.health.pace import StallTimer
from mldiag.model.quantities import describe_seconds

_STACK_SAMPLES = 3


class Hang(NamedTuple):
    """A detected hang. The job may be stopped from ``stop_at`` on, and ``behind`` is the rank to blame."""

    silent: dict[int, float]  # the time of each hung rank's last step
    stop_at: float
    pids: list[int]
    behind: int | None
    message: str
    stacks: list[Stack]


class HangFinder:
    """Tells a hang from a legitimate pause. ``shortest`` is the least silence that counts, in seconds."""

    def __init__(
        self, stacks: StackCollector, shortest: float, peers_steps: Callable[[], dict[int, int]]
    ) -> None:
        self._stacks, self._shortest, self._peers_steps = stacks, shortest, peers_steps
        self._next_check = 0.0

    def find(
        self, silences: Mapping[int, StallTimer], steps: Mapping[int, int], now: float, output_at: float
    ) -> Hang | None:
        silent = {rank: each.since for rank, each in silences.items() if now - each.since > each.limit()}
        if not silent or now < self._next_check:
            return None
        self._next_check = now + self._shortest / 2
        all_stacks = self._stacks.collect()
        stacks = [stack for stack in all_stacks if stack.trains and stack.rank in silent]
        if len(silent) < len(silences):  # a rank that waits while others train has only finished first
            stacks = [stack for stack in stacks if not (stack.waits or stack.occupied)]
        if not stacks:
            return None
        silent = {stack.rank: silent[stack.rank] for stack in stacks}
        quiet, seconds = [silences[rank] for rank in silent], now - max(silent.values())
        limit = max(each.limit(slow_work=True) for each in quiet)
        if seconds < limit:
            is_printing = now - output_at < self._shortest
            if is_printing or is_pause_explained([stacks]) or is_pause_explained(self._sample_stacks(stacks)):
                for each in quiet:
                    each.mark_explained(now)
            if any(now - each.unexplained_since <= each.limit() for each in quiet):
                return None
            limit = max(each.limit() for each in quiet)
        known = {**self._peers_steps(), **steps}
        last = behind({r: step for r, step in known.items() if r in silent or r not in steps}, stacks)
        pids = [stack.pid for stack in stacks]
        return Hang(silent, now + limit, pids, last, _message(seconds, known, last, stacks), all_stacks)

    def is_stuck(self, hang: Hang, now: float, output_at: float) -> bool:
        """Checks a last time before a job is stopped. A job that prints, or whose stacks change, is not."""
        if now < self._next_check or now - output_at < self._shortest:
            return False
        self._next_check = now + self._shortest / 2
        stacks = [stack for stack in self._stacks.collect() if stack.pid in hang.pids]
        if all(stack.finished and not stack.waits for stack in stacks):
            return False  # its training is over, and an upload may be silent for any time
        return not moves(self._sample_stacks(stacks))

    def _sample_stacks(self, first: list[Stack]) -> list[list[Stack]]:
        pids = {stack.pid for stack in first}
        later = [
            [each for each in self._stacks.collect() if each.pid in pids] for _ in range(_STACK_SAMPLES - 1)
        ]
        return [first, *later]


def _message(seconds: float, steps: Mapping[int, int], rank: int | None, stacks: list[Stack]) -> str:
    text = f"no step for {describe_seconds(seconds)} after step {max(steps[stack.rank] for stack in stacks)}"
    own = next((stack for stack in stacks if stack.rank == rank), None)
    if rank is None or len(steps) == 1:
        if all(stack.waits for stack in stacks) and len(steps) > 1:
            return f"{text}; this host's ranks all wait in a collective, {stacks[0].place}"
        return f"{text}; the job is stuck {stacks[0].place}"
    return f"{text}; rank {rank} is behind, at step {steps[rank]}" + (f", {own.place}" if own else "")
