"""Tells a slowdown from noise, against the run's own earlier steps.

Steps are judged in blocks of at least a tenth of a second. That evens out loops which wait for their device
only now and then, and makes an evaluation or a checkpoint one slow block, however long it takes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

_BLOCK_SECONDS = 0.1
_WARM_UP_BLOCKS = 3
_LEAST_BASELINE = 8
_MOST_BASELINE = 256
_SLOW_BLOCKS = 6  # in a row
_DEVIATIONS = 2.5
_CHANGE_TO_DEVIATION = 1.4826 / math.sqrt(2)  # for normal noise


@dataclass(frozen=True)
class Slowdown:
    usual: float
    current: float

    def __str__(self) -> str:
        return f"step time rose from {self.usual * 1000:.4g} ms to {self.current * 1000:.4g} ms"


class SlowdownDetector:
    def __init__(self, ratio: float, cooldown: float) -> None:
        self._least_rise, self._cooldown = math.log(ratio), cooldown
        self._block_start: tuple[int, float] | None = None
        self._blocks = 0
        self._baseline: list[float] = []  # logarithms of step times, spread over the whole run
        self._stride = 1
        self._usual, self._limit = 0.0, math.inf
        self._slow: list[float] = []
        self._quiet_until = -math.inf
        self._still_slow = False

    def disturb(self) -> None:
        """The time since the last step says nothing of the job's speed."""
        self._block_start = None

    def step_done(self, step: int, at: float) -> Slowdown | None:
        """``at`` is in seconds, on a clock that stands still during known pauses."""
        if self._block_start is None or step <= self._block_start[0]:
            self._block_start = (step, at)
            return None
        first, since = self._block_start
        if at - since < _BLOCK_SECONDS:
            return None
        self._block_start = (step, at)
        return self._judge(math.log((at - since) / (step - first)), at)

    def _judge(self, pace: float, at: float) -> Slowdown | None:
        self._blocks += 1
        if self._blocks <= _WARM_UP_BLOCKS:
            return None
        if pace <= self._limit:
            for passing in (*self._slow, pace) if len(self._slow) < _SLOW_BLOCKS else (pace,):
                self._learn(passing)
            self._slow, self._still_slow = [], self._still_slow and pace > (self._usual + self._limit) / 2
            return None
        self._slow = [*self._slow[1 - _SLOW_BLOCKS :], pace]
        if len(self._slow) < _SLOW_BLOCKS or at < self._quiet_until:
            return None
        if self._still_slow:  # it has been captured, and is the usual speed by now
            self._baseline, self._stride, self._limit, self._slow = [], 1, math.inf, []
            self._still_slow = False
            return None
        self._quiet_until, self._still_slow = at + self._cooldown, True
        return Slowdown(math.exp(self._usual), math.exp(_median(self._slow)))

    def _learn(self, pace: float) -> None:
        if self._blocks % self._stride:
            return
        self._baseline.append(pace)
        if len(self._baseline) >= _MOST_BASELINE:  # thinned and not cut, so that a slow drift shows too
            self._baseline, self._stride = self._baseline[::2], 2 * self._stride
        if len(self._baseline) >= _LEAST_BASELINE:
            self._usual = _median(self._baseline)
            # From one block to the next, so that a drift does not pass for noise.
            spread = _CHANGE_TO_DEVIATION * _median(
                [abs(a - b) for a, b in zip(self._baseline, self._baseline[1:])]
            )
            # A spread that is taken from few blocks may be much too small.
            doubt = 1 + _LEAST_BASELINE / len(self._baseline)
            self._limit = self._usual + max(self._least_rise, _DEVIATIONS * doubt * spread)


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]
