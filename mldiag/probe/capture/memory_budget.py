"""Estimates the memory that a running capture will need, so that it can end before it needs too much.

A profiler records compactly. As it stops, it unpacks all events at once, into many times that memory.
"""

from __future__ import annotations

import os
from time import monotonic

from mldiag.model.profile_options import ProfileOptions
from mldiag.model.quantities import describe_bytes
from mldiag.probe.capture import memory
from mldiag.probe.profilers.base import Profiler

_MIB = 2**20
_LEAST_BUDGET = 256 * _MIB
_SHARE_OF_PROCESS = 0.25
_SHARE_OF_FREE = 0.5  # the rest is for the job's own peaks, and for what is recorded until the profiler stops
_UNPACKED = 9  # peak memory over recorded memory: 6.2 was measured for JAX, and 6.6 to 9 for PyTorch
_FASTEST_GROWTH = 2**31  # of the estimate, in bytes a second
_SHORTEST_WAIT, _LONGEST_WAIT = 0.01, 0.25
_RANKS_ON_HOST = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


class MemoryBudget:
    """Ends a capture between two steps at its budget, and at any moment if free memory runs short.

    Each check returns why the capture has to end, or None.
    """

    def __init__(self, profiler: Profiler, options: ProfileOptions) -> None:
        self._profiler, self._free = profiler, memory.FreeMemory()
        self._budget = options.max_memory or max(_LEAST_BUDGET, _SHARE_OF_PROCESS * memory.resident_bytes())
        given = (os.environ.get(name, "") for name in _RANKS_ON_HOST)
        self._ranks = max(1, next((int(text) for text in given if text.isdigit()), 1))
        self._least_free = self._free_now()
        self._growths: list[float] = []  # from each measurement to the next
        self._grown = self._peak = 0.0
        self._steps = 0
        self._in_steps = False
        self.measure_from_now()

    def check_before_start(self) -> str | None:
        if self._least_free >= self._profiler.least_memory():
            return None
        return f"only {describe_bytes(self._least_free)} of memory was free, too little for a profiler"

    def measure_from_now(self) -> None:
        """Sets the baseline. What a profiler allocates as it starts is not unpacked later."""
        self._before, self._measured_at = (memory.resident_bytes(), memory.allocated_bytes()), monotonic()

    def step_began(self) -> None:
        self._in_steps = True

    def check_after_step(self) -> str | None:
        """Checks whether another step like those so far would need too much."""
        if not self._in_steps:
            return None
        self._steps += 1
        ahead = (self._steps + 1) / self._steps
        if ahead * self._profiler.counted_memory() > self._least_free * _SHARE_OF_FREE:
            return self._too_little_free()
        return self._check_budget(ahead, _SHORTEST_WAIT)

    def check_while_recording(self) -> str | None:
        self._least_free = min(self._least_free, self._free_now())
        if self._estimate_peak() > self._least_free * _SHARE_OF_FREE:
            return self._too_little_free()
        return None if self._in_steps else self._check_budget(1, _LONGEST_WAIT)

    def seconds_to_next_check(self) -> float:
        room = self._least_free * _SHARE_OF_FREE - self._peak
        return min(_LONGEST_WAIT, max(_SHORTEST_WAIT, room / _FASTEST_GROWTH))

    def check_before_stop(self) -> str | None:
        """Checks whether the trace is too large to unpack, and has to be dropped unread."""
        peak, free = self._estimate_peak(), self._free_now()
        if peak <= free:
            return None
        return f"the trace needed about {describe_bytes(peak)} of memory, and {describe_bytes(free)} was free"

    def finished(self) -> None:
        if self._peak > _LEAST_BUDGET / 8:
            memory.return_freed_memory()

    def _check_budget(self, ahead: float, measure_every: float) -> str | None:
        if self._profiler.uncounted_limit() and monotonic() - self._measured_at >= measure_every:
            before, self._grown, self._measured_at = self._grown, self._growth(), monotonic()
            self._growths.append(self._grown - before)
        # A profiler's memory grows steadily. What the job takes once, as for an optimizer's state, does not.
        latest = sorted(self._growths[-99:])
        usual = latest[(len(latest) - 1) // 2] if len(latest) >= 3 else 0.0
        buffer = self._profiler.buffer_bytes()  # the median misses a buffer that is added every few steps
        steady = sum(usual + buffer * (growth - usual >= buffer / 2) for growth in self._growths)
        if ahead * self._estimate(min(steady, self._grown)) <= self._budget:
            return None
        size = describe_bytes(self._budget)
        return f"the capture reached its memory budget of {size}, which the profiler option max_memory sets"

    def _estimate_peak(self) -> float:
        """Estimates the worst case, in which all that the process has gained is the profiler's."""
        self._peak = self._estimate(self._growth() if self._profiler.uncounted_limit() else 0)
        return self._peak

    def _estimate(self, growth: float) -> float:
        counted = self._profiler.counted_memory()
        uncounted = max(0.0, growth - counted / _UNPACKED)
        return counted + _UNPACKED * min(uncounted, self._profiler.uncounted_limit())

    def _growth(self) -> float:
        resident, allocated = self._before
        return max(0, memory.resident_bytes() - resident, memory.allocated_bytes() - allocated)

    def _free_now(self) -> float:
        return self._free.measure() / self._ranks  # the others may be capturing too

    def _too_little_free(self) -> str:
        return f"only {describe_bytes(self._least_free)} of memory was free, too little for a longer capture"
