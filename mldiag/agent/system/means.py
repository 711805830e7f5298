"""Averages the machine's readings over the time in which a job trains."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Means(NamedTuple):
    """Some figures, each averaged over ``seconds``."""

    seconds: float = 0.0
    values: Mapping[str, float] = {}

    def plus(self, other: Means) -> Means:
        """Averages both. A figure that only one of them has keeps its value."""
        if not (self.seconds and other.seconds):
            return self if self.seconds else other
        own_share = self.seconds / (self.seconds + other.seconds)
        merged = {
            name: value + own_share * (self.values.get(name, value) - value)
            for name, value in other.values.items()
        }
        return Means(self.seconds + other.seconds, {**self.values, **merged})


class TrainingMeans:
    """Averages readings over the time in which the job makes steps, or over all of a job without steps.

    Imports and the first step are left out, and so is whatever follows the last step.
    """

    def __init__(self, earlier: Means, in_steps: bool) -> None:
        self.means, self.in_steps = earlier, in_steps
        self._step: int | None = None
        self._since_step: Means | None = Means() if in_steps else None

    def add(self, reading: Means, step: int) -> None:
        """Adds a reading, at whose end the job had reached ``step``."""
        has_stepped, self._step = self._step not in (None, step), step
        if not self.in_steps:
            self.means = self.means.plus(reading)
        if self._since_step is None:
            self._since_step = Means() if has_stepped else None
            return
        # This reading may reach beyond the last step, so it waits for a later one.
        if has_stepped and self._since_step.seconds:
            self.means = self.means.plus(self._since_step) if self.in_steps else self._since_step
            self.in_steps, self._since_step = True, Means()
        self._since_step = self._since_step.plus(reading)
