"""Corrects points that are already stored, once the process knows better what its steps are."""

from __future__ import annotations

from typing import Iterable, Sequence

from mldiag.model.names import DEVICE_STEP_TIME, HOST_STEP_TIME, MOVED, ROLLED_BACK, WITHDRAWN
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.context import RecordingContext
from mldiag.probe.recording.spool import NO_STEP_TIME

STEP_TIMES = (HOST_STEP_TIME, DEVICE_STEP_TIME)


class CorrectionWriter:
    """Writes the rows that tell readers to move, withdraw or roll back earlier points."""

    def __init__(self, context: RecordingContext) -> None:
        self._context, self._began_at = context, now()
        self._follows_counter: dict[str, bool] = {}  # whether a series' steps are the counter's
        self._followed_until: dict[str, float] = {}  # of those that were given steps of their own later
        self.is_movable = True  # until the counter's numbers are certain
        self.is_unmoved = True
        self._first_step: int | None = None

    def add_series(self, names: Iterable[str], follow_counter: bool) -> None:
        """Notes new series, and whether their steps are the counter's and so move with it."""
        if self.is_movable:
            for name in names:
                self._follows_counter.setdefault(name, follow_counter)

    def series_gave_steps(self, names: Iterable[object], after: float) -> None:
        """Notes that later points have steps of their own, so that only an earlier baseline may be moved."""
        if self.is_movable:
            for name in filter(self._follows_counter.get, map(str, names)):
                self._followed_until.setdefault(name, after)

    def training_begins_at(self, step: int, until: float | None = None) -> None:
        """Moves what was recorded before the first step to that step, from step 0."""
        if self._first_step is None:
            self._first_step = step
            self._move(step, (), until)

    def renumber(self, by: int, is_final: bool) -> None:
        """Moves the points so far, after the script's own numbers showed that the counter was off."""
        if self.is_movable:
            self._move(by, STEP_TIMES)
            self.is_movable, self.is_unmoved = not is_final, False

    def withdraw_step_times(self, since: float = 0.0, until: float | None = None) -> None:
        self._row(WITHDRAWN, STEP_TIMES, 0, until or now(), max(since, self._began_at))

    def roll_back(self, names: Iterable[str], step: int) -> None:
        self._row(ROLLED_BACK, (*names, *STEP_TIMES), step, now(), 0.0)

    def _move(self, by: int, others: Sequence[str], until: float | None = None) -> None:
        if not by:
            return
        until = until or now()
        by_end: dict[float, list[str]] = {}
        for name in (*(name for name, follows in list(self._follows_counter.items()) if follows), *others):
            by_end.setdefault(min(until, self._followed_until.get(name, until)), []).append(name)
        for end, names in by_end.items():
            # A correction reaches all earlier points of the rank, so the first row exempts other processes'.
            self._row(MOVED, names, 0, self._began_at, -by)
            self._row(MOVED, names, 0, end, by)

    def _row(self, group: str, names: Sequence[str], step: int, at: float, value: float) -> None:
        context, unique = self._context, tuple(dict.fromkeys(names))
        if context.clock.timed:
            fields = (step, at, NO_STEP_TIME, *[value] * len(unique))
            context.guarded(context.writer.row, group, unique, fields)
