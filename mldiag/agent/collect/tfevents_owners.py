"""Tells which block wrote a scalar in the job's own TensorBoard event files."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mldiag.agent.child_runs.blocks import BlockRecord

_LONG_BEFORE = 365 * 86400.0


class EventFileOwners:
    """A snapshot of the blocks that began before ``as_of``, for the thread that reads event files."""

    def __init__(self, blocks: Iterable[BlockRecord], as_of: float) -> None:
        self.as_of = as_of
        self._writers: dict[str, list[tuple[str, str, float, float]]] = defaultdict(list)
        self._changes: list[float] = []
        self._only: list[str | None] = []  # from each change on: the one innermost block, if there is one
        edges = []
        for block in blocks:
            began_at, ended_at = block.began_at or math.inf, block.ended_at or block.missed_at or math.inf
            edges.append((began_at, block.id, block.outer, True))
            edges.append((max(began_at, ended_at), block.id, None, False))
            for folder, mark in block.summaries:
                self._writers[folder].append((mark, block.id, began_at, ended_at))
        running: dict[str, str | None] = {}
        for at, block_id, outer, begins in sorted(edges, key=lambda edge: (edge[0], not edge[3])):
            if begins:
                running[block_id] = outer
            else:
                running.pop(block_id, None)
            innermost = running.keys() - running.values()
            self._changes.append(at)
            self._only.append(innermost.pop() if len(innermost) == 1 else None)

    def block_of(self, path: Path, at: float) -> str | None:
        """Returns the block that used the file's writer at that time, or else the only one running."""
        users = [each for each in self._writers.get(str(path.parent), ()) if each[0] in path.name]
        for _, block_id, began_at, ended_at in reversed(users):
            if began_at <= at <= ended_at:
                return block_id
        place = bisect.bisect_right(self._changes, at)
        if place == 0 and len(users) == 1 and at < self._changes[0] - _LONG_BEFORE:
            return users[0][1]  # the script stamps its points with times of its own
        return self._only[place - 1] if place else None
