"""Detects losses that become NaN or infinite."""

from __future__ import annotations

import collections
import math

from mldiag.model import alerts
from mldiag.model.names import is_held_out, is_loss
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Event

_IN_A_ROW = 3  # a loss scaler recovers from one or two by itself
_MAX_ALERTS = 3  # for training, and as many for evaluation

_SeriesKey = tuple[int | None, str, str]  # the rank, group and name


class Losses:
    """Raises alerts for non-finite losses. Only a training loss can make a job count as diverged."""

    def __init__(self) -> None:
        # The series that are not finite now, and for how many records, keyed by whether they are held out.
        self._in_a_row: dict[bool, dict[_SeriesKey, int]] = {False: {}, True: {}}
        self._begun: set[_SeriesKey] = set()
        self._alerts: collections.Counter[bool] = collections.Counter()
        self._first: Event | None = None

    @property
    def diverged(self) -> bool:
        return any(count >= _IN_A_ROW for count in self._in_a_row[False].values())

    @property
    def has_training_loss(self) -> bool:
        return any(not is_held_out(name) for _, _, name in list(self._begun))

    @property
    def ongoing(self) -> Event | None:
        """The alert for a training loss that is still not finite, if there is one."""
        return self._first if self._in_a_row[False] else None

    def add(self, table: Table) -> list[Event]:
        losses = (name for name in table.columns if is_loss(name))
        return [event for name in losses for event in self._add(table, name, is_held_out(name))]

    def _add(self, table: Table, name: str, held_out: bool) -> list[Event]:
        key, column, in_a_row = (table.rank, table.group, name), table.columns[name], self._in_a_row[held_out]
        finite = bytes(map(math.isfinite, column))
        start = 0
        if key not in self._begun:  # until it has a value, it may hold a placeholder
            real = (at for at, value in enumerate(column) if finite[at] or (value != value and not held_out))
            start = next(real, len(column))
            self._begun.update([key] if start < len(column) else [])
        events, row = [], finite.find(0, start)
        if row >= 0 and not in_a_row:
            self._alerts[held_out] += 1
            value = "NaN" if math.isnan(column[row]) else "infinite"
            message = f"{name} is {value} at step {table.steps[row]} on rank {table.rank}"
            events.append(Event(alerts.NON_FINITE, table.times[row], message, table.rank))
            self._first = self._first if held_out else events[0]
        trailing, earlier = len(finite) - max(start, finite.rfind(1) + 1), in_a_row.pop(key, 0)
        if trailing:
            in_a_row[key] = trailing + (earlier if trailing == len(finite) else 0)
        elif not in_a_row and (earlier or events):
            message = f"{name} is finite again at step {table.steps[-1]}"
            events.append(Event(alerts.FINITE, table.times[-1], message, table.rank))
        return events if self._alerts[held_out] <= _MAX_ALERTS else []
