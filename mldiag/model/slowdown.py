"""Detects a slowdown, by comparing recent steps with the run's own earlier ones.

Steps are grouped into blocks, and several blocks in a row must be slow. So an evaluation or a checkpoint is
one slow block, however long it takes. Short blocks react quickly. Longer ones even out a loop in which only
some steps wait, for a data loader's workers or for the device.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

BLOCK_SECONDS = 0.1
_SCALES = ((1, 6, 3), (8, 4, 1), (64, 3, 1))  # a block's steps, slow blocks in a row, blocks of warm-up
_MAX_STRETCH = 8
_MAX_BACKLOG = 32
_MIN_BASELINE = 8
_MAX_BASELINE = 256
_DEVIATIONS = 2.5
_CHANGE_TO_DEVIATION = 1.4826 / math.sqrt(2)  # for normal noise


@dataclass(frozen=True)
class Slowdown:
    """A rise in step time, in seconds."""

    usual: float
    current: float

    def __str__(self) -> str:
        return f"step time rose from {self.usual * 1000:.4g} ms to {self.current * 1000:.4g} ms"


class SlowdownDetector:
    """Triggers a capture when steps take ``ratio`` times longer, at most once per ``cooldown``."""

    def __init__(self, ratio: float, cooldown: float) -> None:
        self._scales, self._cooldown = [BlockDetector(ratio, *scale) for scale in _SCALES], cooldown
        self._last: tuple[int, float] | None = None
        self._backlog: list[tuple[int, float]] = []
        self._quiet_until = -math.inf

    def disturb(self) -> None:
        """Ignore the time since the last step, which does not reflect the job's speed."""
        self._last = None

    def step_done(self, step: int, at: float) -> Slowdown | None:
        """Record a step's end. ``at`` is in seconds, on a clock that stops during known pauses."""
        last, self._last = self._last, (step, at)
        if last is None or step <= last[0]:
            return None
        steps, seconds = step - last[0], at - last[1]
        self._backlog.append((steps, seconds))
        # The training loop waits for this. Blocks at the usual pace are cheaper to judge many at a time.
        if seconds < steps * self._scales[0].surely_usual and len(self._backlog) < _MAX_BACKLOG:
            return None
        backlog, self._backlog = self._backlog, []
        found = [self._add_to_scales(steps, seconds, at) for steps, seconds in backlog]
        return next(filter(None, found), None)

    def _add_to_scales(self, steps: int, seconds: float, at: float) -> Slowdown | None:
        for scale in [scale for scale in self._scales if scale.add(steps, seconds)]:
            if at < self._quiet_until:
                scale.reported = any(each.reported for each in self._scales)
            elif any(each.reported for each in self._scales):  # already captured, so it is the new baseline
                for each in self._scales:
                    each.reset()
                return None
            else:
                self._quiet_until, scale.reported = at + self._cooldown, True
                return scale.slowdown()
        return None


class BlockDetector:
    """Detects a slowdown with blocks of one size."""

    def __init__(self, ratio: float, block_steps: int, in_a_row: int, warm_up: int) -> None:
        self._least_rise, self._block_steps, self._in_a_row = math.log(ratio), block_steps, in_a_row
        self._blocks, self.block_seconds = -warm_up, BLOCK_SECONDS
        self.reset()

    def reset(self) -> None:
        self.reported = False  # whether the job has been slow ever since an alarm
        self._steps, self._seconds = 0, 0.0
        self._longest = self._longest_before = 0.0
        self._baseline: list[float] = []  # logarithms of step times, spread over the whole run
        self._stride = 1
        self._usual, self._limit = 0.0, math.inf
        self.surely_usual = 0.0  # a step time below this is certainly not slow
        self._slow: list[float] = []

    def add(self, steps: int, seconds: float) -> bool:
        """Add steps, and return whether they end a block that makes enough slow ones in a row."""
        self._steps, self._seconds = self._steps + steps, self._seconds + seconds
        self._longest = max(self._longest, seconds)
        if self._steps < self._block_steps or self._seconds < self.block_seconds:
            return False
        # A long block ends with a step that waited, and so holds whole rounds of a loop that waits in turns.
        may_stretch = self._block_steps > 1 and self._steps < _MAX_STRETCH * self._block_steps
        if may_stretch and seconds < self._longest_before / 2:
            return False
        self._longest_before, self._longest = self._longest, 0.0
        pace, self._steps, self._seconds = math.log(self._seconds / self._steps), 0, 0.0
        self._blocks += 1
        if self._blocks <= 0:
            return False
        if pace > self._limit:
            self._slow = [*self._slow[1 - self._in_a_row :], pace]
            return len(self._slow) == self._in_a_row
        for passing in (*self._slow, pace) if len(self._slow) < self._in_a_row else (pace,):
            self._learn(passing)
        self._slow = []
        self.reported = self.reported and pace > (self._usual + self._limit) / 2
        return False

    def slowdown(self) -> Slowdown:
        return Slowdown(math.exp(self._usual), math.exp(_median(self._slow)))

    def share_as_slow(self) -> float:
        """Return the share of earlier blocks that were about as slow as the current ones."""
        least = _median(self._slow) - self._least_rise / 4
        return sum(pace >= least for pace in self._baseline) / len(self._baseline)

    def _learn(self, pace: float) -> None:
        if self._blocks % self._stride:
            return
        self._baseline.append(pace)
        if len(self._baseline) >= _MAX_BASELINE:  # thinned and not cut, so that a slow drift shows too
            self._baseline, self._stride = self._baseline[::2], 2 * self._stride
        size = len(self._baseline)
        if size >= _MIN_BASELINE and size % (1 + size // _MIN_BASELINE // 2) == 0:  # ever less often
            self._usual = _median(self._baseline)
            self.surely_usual = math.exp(self._usual + self._least_rise)
            # From one block to the next, so that a drift does not pass for noise.
            changes = [abs(a - b) for a, b in zip(self._baseline, self._baseline[1:])]
            spread = _CHANGE_TO_DEVIATION * _median(changes)
            # A spread that is taken from few blocks may be much too small.
            widening = 1 + _MIN_BASELINE / len(self._baseline)
            self._limit = self._usual + max(self._least_rise, _DEVIATIONS * widening * spread)


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]
