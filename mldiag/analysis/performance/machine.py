"""Reads how busy the machine was during an attempt, from the agent's samples."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mldiag.model import contention
from mldiag.model.errors import NotFoundError
from mldiag.model.names import SYSTEM_PREFIX
from mldiag.store.attempts import Attempt
from mldiag.store.run import Run

_DEVICE_BUSY = re.compile(rf"{SYSTEM_PREFIX}(gpu/.+/utilization|tpu/.+/duty_cycle)_percent")
_MAX_HOSTS = 8


class MachineLoad(NamedTuple):
    """The mean load on a machine over some time. Shares are of that time, from 0 to 1."""

    delay: float  # the share for which other processes and the hypervisor delayed the job
    running: float  # the share in which the job ran, or waited only for itself
    cpus: float  # used by the job
    others_cpus: float  # used by other processes
    steal: float
    throttled: float
    busy_threads: float
    python_task: float  # the seconds that a fixed task in Python took
    hash_task: float
    device_busy: float


_SERIES = (
    contention.DELAY,
    contention.RUNNING,
    contention.CPU,
    contention.OTHERS,
    contention.STEAL,
    contention.THROTTLED,
    contention.THREADS,
    contention.PYTHON_TASK,
    contention.HASH_TASK,
)


@dataclass(frozen=True)
class StepFunction:
    """A step function: each value applies since the previous time, and the last one also afterwards."""

    times: Sequence[float]
    values: Sequence[float]
    totals: Sequence[float]  # the integral from the first time to each

    @classmethod
    def of(cls, points: Sequence[tuple[float, float]]) -> StepFunction:
        times, values = zip(*sorted(points) or [(0.0, 0.0)], strict=True)
        areas = ((b - a) * value for (a, b), value in zip(itertools.pairwise(times), values[1:], strict=True))
        return cls(times, values, list(itertools.accumulate(areas, initial=0.0)))

    def mean(self, start: float, end: float) -> float:
        first, last = (min(bisect.bisect_left(self.times, at), len(self.times) - 1) for at in (start, end))
        if first == last:
            return self.values[last]
        head, tail = self.times[first] - start, self.times[last] - end
        edges = head * self.values[first] - tail * self.values[last]
        return (self.totals[last] - self.totals[first] + edges) / (end - start)


@dataclass(frozen=True)
class MachineRecord:
    """The load on one host throughout an attempt."""

    columns: Sequence[StepFunction]  # one for each field of MachineLoad
    knows_device: bool  # whether an accelerator's utilization was sampled

    @property
    def times(self) -> Sequence[float]:
        return self.columns[0].times

    def between(self, start: float, end: float) -> MachineLoad:
        return MachineLoad(*(column.mean(start, end) for column in self.columns))


def read_machine(run: Run, attempt: Attempt, has_accelerators: bool) -> MachineRecord | None:
    """Read the load on the most delayed host, since the others wait for it. None without samples."""

    def points(name: str, host: str) -> list[tuple[float, float]]:
        with contextlib.suppress(NotFoundError):
            found, scale = run.arrays(name, host=host, attempt=attempt.id), 100 if "percent" in name else 1
            pairs = zip(found.times, found.values, strict=True)
            return [(at, value / scale) for at, value in pairs if 0 <= value < math.inf]
        return []

    def mean_of(found: Sequence[tuple[float, float]]) -> float:
        return statistics.fmean(value for _, value in found) if found else -1.0

    training = sorted((host for host in attempt.hosts if host.ranks), key=lambda host: min(host.ranks))
    hosts = [host.name for host in training or attempt.hosts][:_MAX_HOSTS]
    delays = {host: points(SYSTEM_PREFIX + contention.DELAY, host) for host in hosts}
    host = max(hosts, key=lambda host: mean_of(delays[host]))
    if not delays[host]:
        return None
    devices = filter(_DEVICE_BUSY.fullmatch, run.metric_names(attempt.id)) if has_accelerators else ()
    busy = max((points(name, host) for name in devices), key=mean_of, default=[])
    columns = [delays[host], *(points(SYSTEM_PREFIX + name, host) for name in _SERIES[1:]), busy]
    return MachineRecord(list(map(StepFunction.of, columns)), bool(busy))


def describe_difference(base: MachineLoad | None, run: MachineLoad | None) -> str:
    """Describe how the load on the machine differed between two runs."""
    if not (base and run):
        role, other, known = ("run", "base", run) if run else ("base", "run", base)
        delay = known.delay if known else 0.0
        return f"other work delayed the {role} for {delay:.0%} of its time; the {other} was not sampled"
    phrases = [f"other work delayed the base for {base.delay:.0%} of its time, the run for {run.delay:.0%}"]
    if max(base.others_cpus, run.others_cpus) > 0.2:
        phrases.append(f"other processes used {base.others_cpus:.1f} and {run.others_cpus:.1f} CPUs")
    shares = {"steal": (base.steal, run.steal), "cgroup throttling": (base.throttled, run.throttled)}
    for text, (before, after) in shares.items():
        if max(before, after) > 0.02:
            phrases.append(f"{text} was {before:.0%} and {after:.0%}")
    if base.python_task and abs(change := run.python_task / base.python_task - 1) > 0.03:
        direction = "more" if change > 0 else "less"
        phrases.append(f"a fixed task took {abs(change):.0%} {direction} time during the run")
    return "; ".join(phrases)
