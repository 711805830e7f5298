"""Collects the measurements that a verdict needs from a host's series, in bounded memory."""

from __future__ import annotations

import heapq

from mldiag.analysis.diagnosis.measurements import SystemHistory
from mldiag.analysis.health.losses import Losses
from mldiag.model import names
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Event

_GRACE_STEPS = 3  # a loop may finish a step or two after its error


def is_evidence(group: str, name: str) -> bool:
    return group == names.SYSTEM or name == names.HOST_STEP_TIME or names.is_loss(name)


class HostMeasurements:
    """One host's system samples, latest step times and losses."""

    def __init__(self) -> None:
        self.history, self.losses = SystemHistory(), Losses()
        self._last_steps: dict[int | None, list[float]] = {}  # the times of each rank's last few steps

    def add(self, table: Table) -> list[Event]:
        """Take in a table, and return any alerts that its losses raise."""
        if table.group == names.SYSTEM:
            self.history.add_table(table)
        elif table.group not in names.TIMING_GROUPS:
            return self.losses.add(table)
        elif names.HOST_STEP_TIME in table.columns:
            times = [*self._last_steps.get(table.rank, ()), *table.times[-_GRACE_STEPS:]]
            self._last_steps[table.rank] = heapq.nlargest(_GRACE_STEPS, times)
        return []

    @property
    def all_stepped_after(self) -> float:
        """The latest time after which every rank still made several steps."""
        return min((t[-1] if len(t) == _GRACE_STEPS else 0.0 for t in self._last_steps.values()), default=0.0)
