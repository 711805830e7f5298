"""What the stacks of silent ranks say: whether they have a reason, and which holds the others up."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mldiag.model.stacks import Call, is_library, long_work_in, waits_for_others

_CALLS_SHOWN = 8
_GROUPS_SHOWN = 6


@dataclass(frozen=True)
class Stack:
    """One process's."""

    pid: int
    rank: int
    trains: bool
    calls: Sequence[Call]  # of the thread that trains, outermost first
    text: str  # of all threads
    occupied: bool = False  # in a phase, or past its loop
    holds_lock: bool = False  # native code holds its interpreter lock
    finished: bool = False  # it has left every loop in which it made steps

    @property
    def waits(self) -> bool:
        return bool(self.calls) and waits_for_others(self.calls[-1][0], self.calls[-1][2])

    @property
    def place(self) -> str:
        own = [call for call in self.calls if not is_library(call[0])]
        if not self.calls:
            return "and gives no stack"
        file, line, function = (own or self.calls)[-1]
        native = ", in native code that holds the GIL" if self.holds_lock else ""
        return f"in {function} ({os.path.basename(file)}:{line}){native}"


def has_a_reason(looks: Sequence[Sequence[Stack]]) -> bool:
    stacks = (stack for look in looks for stack in look)
    return any(stack.occupied or long_work_in(stack.calls) for stack in stacks) or moves(looks)


def moves(looks: Sequence[Sequence[Stack]]) -> bool:
    """``looks`` are a moment apart. A rank whose calls change between them is at work."""
    stacks = [stack for look in looks for stack in look]
    shapes = {(s.pid, tuple((file, function) for file, _, function in s.calls)) for s in stacks if s.calls}
    return len(shapes) > len({pid for pid, _ in shapes})


def behind(steps: Mapping[int, int], stacks: Sequence[Stack]) -> int | None:
    """``steps`` are the last of each rank, also on other hosts. None if nothing sets one rank apart."""
    waiting = {stack.rank for stack in stacks if stack.waits}
    busy = {stack.rank for stack in stacks} - waiting
    others = sorted((step, rank not in busy, rank) for rank, step in steps.items() if rank not in waiting)
    if not others or (
        len(others) > 1 and others[0][:2] == others[1][:2] and others[0][0] == max(steps.values())
    ):
        return None
    return others[0][2]


def outline(stacks: Sequence[Stack]) -> list[str]:
    """For the task's log. Ranks that stand at the same place share their lines."""
    ranks: dict[tuple[Call, ...], list[int]] = {}
    for stack in stacks:
        ranks.setdefault(tuple(stack.calls[-_CALLS_SHOWN:]), []).append(stack.rank)
    lines = []
    for calls, sharing in sorted(ranks.items(), key=lambda pair: len(pair[1]))[:_GROUPS_SHOWN]:
        lines.append(f"  rank {', '.join(map(str, sorted(sharing)))} (most recent call last):")
        lines += [f'    File "{file}", line {line}, in {function}' for file, line, function in calls]
    return lines
