"""Tracks one rank's step rate: how long since its last step, and whether it has slowed down lastingly."""

from __future__ import annotations

import collections
import operator
import statistics
from collections.abc import Callable, Sequence

from mldiag.model.slowdown import BlockDetector, Slowdown

_PAUSES_TO_A_HANG = 4
_SLOW_WORK_FACTOR = 30  # times the shortest hang, for work that is known to take long
_MIN_STEPS_SEEN = 5
_BLOCK_STEPS, _SLOW_BLOCKS, _WARM_UP_BLOCKS = 4, 10, 2
_BLOCKS_IN_A_RUN = 30
_MIN_BLOCK, _MAX_BLOCK = 1.0, 30.0
_MAX_PIECES = 400
_RECENT_BLOCKS = 7
_SEEN_BEFORE_SHARE = 0.2


class StallTimer:
    """Measures how long a rank has made no progress. ``now`` is when the caller last checked the job."""

    def __init__(self, shortest_hang: float, now: float) -> None:
        self.since = self.unexplained_since = now
        self.explained = False  # whether this pause is known work, and so does not raise the limit
        self._shortest, self._longest_pause = shortest_hang, 0.0
        self._last: float | None = None
        self._count = 0

    def record_progress(self, times: Sequence[float], now: float) -> None:
        """Record progress. ``times`` are when steps and phases ended, in order."""
        series = [*times] if self._last is None or self.explained else [self._last, *times]
        self._longest_pause = max([self._longest_pause, *map(operator.sub, series[1:], series)])
        self._last, self._count = times[-1], self._count + len(times)
        self.since, self.unexplained_since, self.explained = now, now, False

    def mark_explained(self, now: float) -> None:
        """Record that the pause so far is explained by known work."""
        self.unexplained_since, self.explained = now, True

    def limit(self, slow_work: bool = False) -> float:
        """Return the longest pause that is not a hang. ``slow_work`` allows for work known to be slow."""
        slow_work = slow_work or self._count < _MIN_STEPS_SEEN
        shortest = self._shortest * (_SLOW_WORK_FACTOR if slow_work else 1)
        return max(shortest, _PAUSES_TO_A_HANG * self._longest_pause)


class SpeedMonitor:
    """Detects a lasting slowdown: ten slow blocks of steps in a row. Blocks grow with the run, to 30 s."""

    def __init__(self, ratio: float) -> None:
        self.step: int | None = None
        self._detector = BlockDetector(ratio, _BLOCK_STEPS, _SLOW_BLOCKS, _WARM_UP_BLOCKS)
        self._age = 0.0
        self._recent: collections.deque[float] = collections.deque(maxlen=_RECENT_BLOCKS)

    @property
    def step_time(self) -> float | None:
        return statistics.median(self._recent) if self._recent else None

    def add(
        self, steps: Sequence[int], seconds: Sequence[float], is_profiled: Callable[[int], bool]
    ) -> Slowdown | None:
        """Take in step times, each the mean since the previous row, and return any new slowdown."""
        found, stride = None, 1 + len(steps) // _MAX_PIECES
        for at in range(0, len(steps), stride):
            piece = seconds[at : at + stride]
            before, self.step = self.step, steps[at + len(piece) - 1]
            if before is not None and self.step > before and not is_profiled(self.step):
                count = self.step - before
                found = self._add(count, count * sum(piece) / len(piece)) or found
        if seconds:
            self._recent.append(sum(seconds) / len(seconds))
        return found

    def _add(self, steps: int, seconds: float) -> Slowdown | None:
        detector, self._age = self._detector, self._age + seconds
        detector.block_seconds = min(_MAX_BLOCK, max(_MIN_BLOCK, self._age / _BLOCKS_IN_A_RUN))
        if not detector.add(steps, seconds):
            return None
        # A run whose loops differ in speed may only have returned to a step time that it had before.
        slowdown = None if detector.share_as_slow() > _SEEN_BEFORE_SHARE else detector.slowdown()
        detector.reset()  # the new step time is the baseline from here on
        return slowdown
