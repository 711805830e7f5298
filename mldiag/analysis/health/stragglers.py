"""Finds the rank that slows the others down."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from mldiag.model.quantities import describe_seconds
from mldiag.store.formats.records import RankSpeed

_SLOWER = 1.25
_LESS_WAITING = 0.3
_CHECKS_IN_A_ROW = 3


class Stragglers:
    """Reports each rank once, after it has been the straggler in several checks in a row."""

    def __init__(self) -> None:
        self._rank: int | None = None
        self._checks = 0
        self._named: set[int] = set()
        self._steps: dict[int, int | None] = {}

    def check(self, paces: Sequence[RankSpeed]) -> tuple[int, str] | None:
        """Take in the ranks' recent step rates, and return a new straggler's rank and a message."""
        # A rank whose step has not changed is saving, has finished or hangs.
        moving = [pace for pace in paces if pace.step != self._steps.get(pace.rank)]
        self._steps = {pace.rank: pace.step for pace in paces}
        if len(moving) < 2:
            return None
        found = straggler_among(moving)
        self._checks = self._checks + 1 if found and found[0] == self._rank else 1
        self._rank = found[0] if found else None
        if found is None or self._checks < _CHECKS_IN_A_ROW or found[0] in self._named:
            return None
        self._named.add(found[0])
        return found


def straggler_among(paces: Sequence[RankSpeed]) -> tuple[int, str] | None:
    """Return the rank that is much slower than the rest or waits much less, with a message."""
    return _slowest(paces) or _never_waiting(paces)


def _slowest(paces: Sequence[RankSpeed]) -> tuple[int, str] | None:
    timed = sorted((pace.step_time, pace.rank) for pace in paces if pace.step_time)
    if len(timed) < 2:
        return None
    (seconds, rank), usual = timed[-1], statistics.median(seconds for seconds, _ in timed[:-1])
    detail = f"its steps take {describe_seconds(seconds)}, and the others' {describe_seconds(usual)}"
    return (rank, f"rank {rank} is a straggler: {detail}") if seconds > _SLOWER * usual else None


def _never_waiting(paces: Sequence[RankSpeed]) -> tuple[int, str] | None:
    shares = sorted((pace.waiting, pace.rank) for pace in paces if pace.waiting is not None)
    if len(shares) < 2:
        return None
    (share, rank), usual = shares[0], statistics.median(share for share, _ in shares[1:])
    detail = f"the others spend {usual:.0%} of their time waiting in collectives, and it {share:.0%}"
    return (rank, f"rank {rank} is a straggler: {detail}") if usual - share > _LESS_WAITING else None
