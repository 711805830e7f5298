"""A series as users read it. ``mldiag.store.read`` holds the rules that build one."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

from mldiag.model.names import DEVICE_STEP_TIME, HOST_STEP_TIME, STEP_TIME

LONGEST_COVERED_SPAN = 100  # the most steps for which one device time replaces the host's times
MEASURED = frozenset({HOST_STEP_TIME, DEVICE_STEP_TIME})
SPEEDS = MEASURED | {STEP_TIME, "throughput", "latency", "tflops", "mfu"}


@dataclass(frozen=True)
class Series:
    """A metric's points as parallel lists, in the order in which they were recorded. Times are Unix seconds.

    ``positions`` are what charts use as their axis. They equal ``steps`` unless the steps restart, for
    example in each epoch. Then each pass continues from the end of the one before.
    """

    name: str
    steps: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    timing: list[str] | None = None  # for measured step time: "host" or "device", point by point
    profiled: list[bool] | None = None  # for speed figures: whether a profiler slowed the step
    positions: list[int] = field(default_factory=list)
    _replaced: Series | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.positions:
            object.__setattr__(self, "positions", self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def replaced(self) -> Series:
        """The points that a retry or a rollback has replaced. They are not part of this series."""
        return self._replaced or Series(self.name)


class Arrays(NamedTuple):
    """A series' points as compact arrays, which ``numpy.asarray`` takes without a copy."""

    steps: array[int]
    times: array[float]
    values: array[float]
