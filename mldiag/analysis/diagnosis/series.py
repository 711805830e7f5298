"""Collects the measurements that a verdict needs from a host's series, in bounded memory."""

from __future__ import annotations

from mldiag.analysis.diagnosis.measurements import SystemHistory
from mldiag.analysis.diagnosis.timing import RecentSteps
from mldiag.analysis.health.losses import Losses
from mldiag.model import names
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Event


def is_evidence(group: str, name: str) -> bool:
    return group == names.SYSTEM or name == names.HOST_STEP_TIME or names.is_loss(name)


class HostMeasurements:
    """One host's system samples, latest step times and losses."""

    def __init__(self) -> None:
        self.history, self.steps, self.losses = SystemHistory(), RecentSteps(), Losses()

    def add(self, table: Table) -> list[Event]:
        """Take in a table, and return any alerts that its losses raise."""
        if table.group == names.SYSTEM:
            self.history.add_table(table)
        elif table.group in names.TIMING_GROUPS:
            self.steps.add(table)
        else:
            return self.losses.add(table)
        return []
