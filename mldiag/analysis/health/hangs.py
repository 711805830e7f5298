"""Reads the stacks of ranks that make no steps: whether they are busy, and which blocks the others."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mldiag.model.stacks import Call, is_library, long_work_in, waits_for_others

_CALLS_SHOWN = 8
_GROUPS_SHOWN = 6


@dataclass(frozen=True)
class Stack:
    """A snapshot of where one process is in its code."""

    pid: int
    rank: int
    trains: bool
    calls: Sequence[Call]  # of the thread that trains, outermost first
    text: str  # of all threads
    occupied: bool = False  # in a phase, or past its loop
    holds_lock: bool = False  # it keeps the GIL: in native code, or in a loop of quick system calls
    finished: bool = False  # it has left every loop in which it made steps

    @property
    def waits(self) -> bool:
        """Whether it is waiting for other ranks."""
        return bool(self.calls) and waits_for_others(self.calls[-1][0], self.calls[-1][2])

    @property
    def place(self) -> str:
        """The innermost call in the user's code, as a phrase for an alert."""
        in_user_code = [call for call in self.calls if not is_library(call[0])]
        if not self.calls:
            return "at an unknown line, as it did not answer a request for its stack"
        file, line, function = (in_user_code or self.calls)[-1]
        holding = ", where it holds the GIL" if self.holds_lock else ""
        return f"in {function} ({os.path.basename(file)}:{line}){holding}"


def is_pause_explained(snapshots: Sequence[Sequence[Stack]]) -> bool:
    """Whether a pause is explained: a rank is in a phase, is doing known slow work, or is moving."""
    stacks = (stack for snapshot in snapshots for stack in snapshot)
    return any(stack.occupied or long_work_in(stack.calls) for stack in stacks) or moves(snapshots)


def moves(snapshots: Sequence[Sequence[Stack]]) -> bool:
    """Whether any process's calls differ between ``snapshots``, which were taken a moment apart."""
    stacks = [stack for snapshot in snapshots for stack in snapshot]
    shapes = {(s.pid, tuple((file, function) for file, _, function in s.calls)) for s in stacks if s.calls}
    return len(shapes) > len({pid for pid, _ in shapes})


def behind(steps: Mapping[int, int], stacks: Sequence[Stack]) -> int | None:
    """Return the rank that blocks the others, if one stands out. ``steps`` has every rank's last step."""
    waiting = {stack.rank for stack in stacks if stack.waits}
    busy = {stack.rank for stack in stacks} - waiting
    others = sorted((step, rank not in busy, rank) for rank, step in steps.items() if rank not in waiting)
    is_tie = len(others) > 1 and others[0][:2] == others[1][:2] and others[0][0] == max(steps.values())
    return None if not others or is_tie else others[0][2]


def outline(stacks: Sequence[Stack]) -> list[str]:
    """Format stacks for the task's log, with ranks that are at the same place grouped together."""
    ranks: dict[tuple[Call, ...], list[int]] = {}
    for stack in stacks:
        ranks.setdefault(tuple(stack.calls[-_CALLS_SHOWN:]), []).append(stack.rank)
    lines = []
    for calls, sharing in sorted(ranks.items(), key=lambda pair: len(pair[1]))[:_GROUPS_SHOWN]:
        lines.append(f"  rank {', '.join(map(str, sorted(sharing)))} (most recent call last):")
        lines += [f'    File "{file}", line {line}, in {function}' for file, line, function in calls]
    return lines
