"""Sums up the machine's samples into the ``MachineUse`` of a host's status."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from mldiag.model.machine_use import MachineUse

_MOST_WAITING = 10_000  # readings; nothing takes them while the spool is full


class Means(NamedTuple):
    """Some figures, each averaged over ``seconds``."""

    seconds: float = 0.0
    values: Mapping[str, float] = {}

    def plus(self, other: Means) -> Means:
        if not (self.seconds and other.seconds):
            return self if self.seconds else other
        weight = other.seconds / (self.seconds + other.seconds)
        moved = {
            name: value + (1 - weight) * (self.values.get(name, value) - value)
            for name, value in other.values.items()
        }
        return Means(self.seconds + other.seconds, {**self.values, **moved})


class TrainingMeans:
    """Averages readings over the time in which the job makes steps, or over all of a job without steps.

    Imports and the first step are left out, and so is whatever follows the last step.
    """

    def __init__(self, earlier: Means = Means(), in_steps: bool = False) -> None:  # noqa: B008
        self.means, self.in_steps = earlier, in_steps
        self._step: int | None = None
        self._since_step: Means | None = Means() if in_steps else None

    def add(self, reading: Means, step: int) -> None:
        has_stepped, self._step = self._step not in (None, step), step
        if not self.in_steps:
            self.means = self.means.plus(reading)
        if self._since_step is None:
            self._since_step = Means() if has_stepped else None
            return
        self._since_step = self._since_step.plus(reading)
        if has_stepped:
            self.means = self.means.plus(self._since_step) if self.in_steps else self._since_step
            self.in_steps, self._since_step = True, Means()


class UseTracker:
    """Keeps a ``MachineUse`` up to date. The sampler's threads add readings, and the collector takes them."""

    def __init__(self, earlier: MachineUse | None) -> None:
        self._use = use = earlier or MachineUse()
        known = {name: getattr(use, name) for name in ("cpus", "cpus_used", "cpus_idle")}
        means = Means(use.seconds, {name: value for name, value in known.items() if value is not None})
        self._cpu = TrainingMeans(means, use.in_steps)
        self._cpu_readings: collections.deque[tuple[float, Means]] = collections.deque(maxlen=_MOST_WAITING)

    def add_cpu(self, at: float, reading: Means) -> None:
        self._cpu_readings.append((at, reading))

    def update(self, step_at: Callable[[float], int]) -> MachineUse | None:
        """Takes the new readings. ``step_at`` gives the step that the job had reached at a time."""
        while self._cpu_readings:
            at, reading = self._cpu_readings.popleft()
            self._cpu.add(reading, step_at(at))
        seconds, values = self._cpu.means
        self._use = dataclasses.replace(self._use, seconds=seconds, in_steps=self._cpu.in_steps, **values)
        return self._use if seconds else None
