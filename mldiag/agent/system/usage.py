"""Sums up the machine's readings into the ``MachineUse`` of a host's status."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

from mldiag.agent.system.means import Means, TrainingMeans
from mldiag.model.machine_use import SLOWDOWNS, GpuUse, MachineUse, MemoryUse

_MOST_WAITING = 10_000  # readings; nothing takes them while the spool is full
_NOT_MEANS = ("seconds", "in_steps", "memory", "gpus")
_SLOWED = "slowed/"


class UseTracker:
    """Keeps a ``MachineUse`` up to date. The sampler's threads add readings, and the collector takes them.

    :param earlier: What an earlier agent of the same job has measured.
    """

    def __init__(self, earlier: MachineUse | None) -> None:
        use = earlier or MachineUse()
        known = {name: value for name, value in vars(use).items() if value is not None}
        means = Means(use.seconds, {name: known[name] for name in known if name not in _NOT_MEANS})
        self._cpu = TrainingMeans(means, use.in_steps)
        self._gpus = {(gpu.index, gpu.uuid): _GpuTotals(gpu) for gpu in use.gpus}
        self._readings: collections.deque[tuple[float, Means | list[GpuUse]]]
        self._readings = collections.deque(maxlen=_MOST_WAITING)
        self.memory: MemoryUse | None = use.memory

    def add(self, at: float, reading: Means | list[GpuUse]) -> None:
        """Adds a reading of the CPUs, named as the fields of ``MachineUse``, or of all the job's GPUs."""
        self._readings.append((at, reading))

    def update(self, step_at: Callable[[float], int]) -> MachineUse | None:
        """Takes the new readings. ``step_at`` gives the step that the job had reached at a time."""
        while self._readings:
            at, reading = self._readings.popleft()
            if isinstance(reading, Means):
                self._cpu.add(reading, step_at(at))
            else:
                self._add_gpus(reading, step_at(at))
        seconds, means = self._cpu.means
        if not (seconds or self._gpus or self.memory):
            return None
        values: dict[str, Any] = {name: round(mean, 4) for name, mean in means.items()}
        gpus = sorted((totals.use for totals in self._gpus.values()), key=lambda gpu: gpu.index)
        return MachineUse(
            seconds=seconds, in_steps=self._cpu.in_steps, memory=self.memory, gpus=gpus, **values
        )

    def _add_gpus(self, readings: list[GpuUse], step: int) -> None:
        """Forgets a GPU without a reading: it only seemed to be the job's until the script chose."""
        earlier, self._gpus = self._gpus, {}
        for reading in readings:
            key = reading.index, reading.uuid
            totals = earlier.get(key) or _GpuTotals(dataclasses.replace(reading, seconds=0.0))
            self._gpus[key] = totals
            totals.add(reading, step)


class _GpuTotals:
    """Adds up one GPU's readings."""

    def __init__(self, first: GpuUse) -> None:
        self.use, self._means = first, TrainingMeans(_means_of(first), first.in_steps)

    def add(self, reading: GpuUse, step: int) -> None:
        self._means.add(_means_of(reading), step)
        (seconds, means), earlier = self._means.means, self.use
        slowed = {name.removeprefix(_SLOWED): means[name] for name in means if name.startswith(_SLOWED)}
        slowed = {cause: share for cause, share in slowed.items() if share}
        memory = [each.peak_memory for each in (earlier, reading) if each.peak_memory is not None]
        self.use = dataclasses.replace(
            reading,
            allocated_by=earlier.allocated_by or reading.allocated_by,
            seconds=seconds,
            in_steps=self._means.in_steps,
            busy=means.get("busy"),
            peak_busy=max(earlier.peak_busy, reading.peak_busy),
            peak_memory=max(memory, default=None),
            peak_memory_of_others=max(earlier.peak_memory_of_others, reading.peak_memory_of_others),
            slowed=slowed,
            slowed_mhz=means["slowed_cycles"] / sum(slowed.values()) if slowed else None,
            usual_mhz=means["usual_cycles"] / means["usual"] if means.get("usual") else None,
        )


def _means_of(gpu: GpuUse) -> Means:
    """Weights the clocks by the share of the time that they hold for, so that they can be averaged."""
    if gpu.busy is None:
        return Means(gpu.seconds)
    slowed = sum(gpu.slowed.values())
    usual = max(0.0, gpu.busy - slowed) if gpu.usual_mhz else 0.0
    values = {_SLOWED + cause: gpu.slowed.get(cause, 0.0) for cause in SLOWDOWNS}
    values |= {"slowed_cycles": slowed * (gpu.slowed_mhz or 0), "usual_cycles": usual * (gpu.usual_mhz or 0)}
    return Means(gpu.seconds, {**values, "busy": gpu.busy, "usual": usual})
