"""Time in a run's log. With it, steps that the job never printed still show that it got past an error."""

from __future__ import annotations

import heapq

from mldiag.model import names
from mldiag.store.formats.chunk import Table

STAMP = "mldiag: time "
PRECISION = 0.02
_STEPS_OF_GRACE = 3  # a loop may finish a step or two after its error


def stamp(at: float) -> bytes:
    """The lines that follow were written by then."""
    return f"{STAMP}{at:.3f}\n".encode()


class StepTimes:
    def __init__(self) -> None:
        self._last: dict[int | None, list[float]] = {}

    def add(self, table: Table) -> None:
        if table.group in names.TIMING_GROUPS and names.HOST_STEP_TIME in table.columns:
            times = [*self._last.get(table.rank, ()), *table.times[-_STEPS_OF_GRACE:]]
            self._last[table.rank] = heapq.nlargest(_STEPS_OF_GRACE, times)

    @property
    def all_went_on_after(self) -> float:
        """Each rank made several steps after this time."""
        return min((t[-1] if len(t) == _STEPS_OF_GRACE else 0.0 for t in self._last.values()), default=0.0)
