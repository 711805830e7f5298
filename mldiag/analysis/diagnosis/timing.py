"""Puts time markers in a log, so that steps which were never printed show that an error was survived."""

from __future__ import annotations

import heapq

from mldiag.model import names
from mldiag.store.formats.chunk import Table

STAMP = "mldiag: time "
PRECISION = 0.02
_GRACE_STEPS = 3  # a loop may finish a step or two after its error


def stamp(at: float) -> bytes:
    """Return a marker line, which says that the lines after it were written by the time ``at``."""
    return f"{STAMP}{at:.3f}\n".encode()


class RecentSteps:
    """The times of each rank's last few steps."""

    def __init__(self) -> None:
        self._last: dict[int | None, list[float]] = {}

    def add(self, table: Table) -> None:
        if table.group in names.TIMING_GROUPS and names.HOST_STEP_TIME in table.columns:
            times = [*self._last.get(table.rank, ()), *table.times[-_GRACE_STEPS:]]
            self._last[table.rank] = heapq.nlargest(_GRACE_STEPS, times)

    @property
    def all_stepped_after(self) -> float:
        """The latest time after which every rank still made several steps."""
        return min((t[-1] if len(t) == _GRACE_STEPS else 0.0 for t in self._last.values()), default=0.0)
