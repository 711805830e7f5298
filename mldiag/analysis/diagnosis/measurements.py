"""Keeps a host's memory and disk samples, and explains how its memory ran out."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mldiag.model.names import SYSTEM_PREFIX
from mldiag.model.quantities import describe_bytes, describe_seconds
from mldiag.store.formats.chunk import Table

_MAX_SAMPLES = 1200
_RECENT = 200
_KEPT = tuple(
    SYSTEM_PREFIX + group for group in ("process/memory", "cgroup/", "host/memory", "disk/", "shm/")
)
_HEADROOM = 1.2
_UNSEEN_JUMP = 0.15  # with this share still free at the fullest sample, memory must have jumped
_SECONDS_AFTER_A_KILL = 120.0
STEADY, JUMPED, LEVEL = "steady", "jumped", "level"


class SystemSample(NamedTuple):
    """How much memory or disk space was in use at one time, in bytes."""

    time: float
    used: float
    limit: float


@dataclass(frozen=True)
class MemoryPeak:
    """A job's memory use in bytes at the moment when the least was free, and how it grew."""

    job: float
    others: float
    limit: float
    scope: str  # "container" or "machine", whichever was fuller
    growth: str
    gained: float
    seconds: float  # the time in which it gained that
    requested: float

    def describe(self) -> str:
        size, time = describe_bytes, describe_seconds(self.seconds)
        jump = f", by {size(self.gained)} in about {time}" if self.gained else ", between two samples"
        jump = f": the job asked for {size(self.requested)} at once" if self.requested else jump
        growth = {
            STEADY: f"It grew steadily, by {size(self.gained)} in {time}.",
            JUMPED: f"It jumped{jump}.",
            LEVEL: "It was level up to the last sample.",
        }
        return (
            f"The job's memory peaked at {size(self.job)} of the {self.scope}'s {size(self.limit)} "
            f"({self.job / self.limit:.0%}), and other processes held {size(self.others)}. "
            + growth[self.growth]
        )

    def advice(self) -> str:
        size, room = describe_bytes, self.limit - self.others
        larger = "raise the memory limit" if self.scope == "container" else "take a machine with more memory"
        need = max(room, self.job + self.requested)
        enough = _HEADROOM * (need + self.others)
        if self.growth == STEADY:
            return (
                f"Memory grew by {size(self.gained / self.seconds * 60)} a minute, so find what the job "
                "accumulates, such as a list of batches, losses or tensors. Twice the memory would last only "
                f"{describe_seconds(self.limit * self.seconds / self.gained)} longer. If the growth has an "
                f"end, as in loading data, {larger}: try {size(max(enough, 1.5 * self.limit))}."
            )
        ample = size(enough + (self.gained or self.job))
        cut_short = self.growth == JUMPED and not self.requested
        further = f" The job died in the middle of the jump and may need more, so try {ample}." * cut_short
        crowded = "Move the other processes away, or shrink" if self.others > self.limit / 3 else "Shrink"
        return (
            f"{crowded} the job by at least {size(need - room / _HEADROOM)} (fewer data loader "
            f"workers, smaller batches, streamed data), or {larger}: at least {size(enough)}.{further}"
        )


class SystemHistory:
    """One host's system samples in bounded memory: old ones are thinned out, and recent ones all kept."""

    def __init__(self) -> None:
        self._samples: list[tuple[float, dict[str, float]]] = []
        self._fullest: tuple[float, dict[str, float]] = (0.0, {})
        self.largest_process = 0.0  # its peak in bytes from the kernel, which unlike sampling misses nothing
        self.gpus: dict[str, float] = {}  # the highest of each figure

    def add_table(self, table: Table) -> None:
        for row, at in enumerate(table.times):
            self.add(at, {name: column[row] for name, column in table.columns.items()})

    def add(self, at: float, values: Mapping[str, float]) -> None:
        gpu = SYSTEM_PREFIX + "gpu/"
        for name in (name.removeprefix(gpu) for name in values if name.startswith(gpu)):
            self.gpus[name] = max(values[gpu + name], self.gpus.get(name, 0.0))
        kept = {name.removeprefix(SYSTEM_PREFIX): v for name, v in values.items() if name.startswith(_KEPT)}
        if kept:
            bisect.insort(self._samples, (at, kept), key=lambda sample: sample[0])
            if "process/memory_bytes" in kept and _pressure(kept) >= _pressure(self._fullest[1]):
                self._fullest = (at, kept)
        if len(self._samples) > _MAX_SAMPLES:
            old, recent = self._samples[:-_RECENT], self._samples[-_RECENT:]
            stride = 2 * (old[-1][0] - old[0][0]) / len(old) or 1.0
            self._samples = [next(group) for _, group in itertools.groupby(old, lambda s: s[0] // stride)]
            self._samples += recent

    def memory_use(self) -> list[SystemSample]:
        """Return memory use against the container's or the machine's limit, whichever is nearer."""
        scope = _nearest_limit(self._samples[-1][1])[0] if self._samples else ""
        uses = ((at, use) for at, values in self._samples for use in _uses(values))
        return [SystemSample(at, *use[1:]) for at, use in uses if use[0] == scope]

    def space(self, name: str) -> list[SystemSample]:
        used, free = f"{name}/used_bytes", f"{name}/free_bytes"
        return [
            SystemSample(at, v[used], v[used] + v[free]) for at, v in self._samples if used in v and free in v
        ]

    def pressure_at_the_end(self) -> float:
        """Return the highest share of memory in use over the job's last three samples."""
        alive = [values for _, values in self._samples if "process/memory_bytes" in values]
        return max(map(_pressure, alive[-3:]), default=0.0)

    def recent_oom_kills(self) -> int:
        counts = [(at, v["cgroup/oom_kills"]) for at, v in self._samples if "cgroup/oom_kills" in v]
        earlier = [count for at, count in counts if at < counts[-1][0] - _SECONDS_AFTER_A_KILL]
        return int(counts[-1][1] - (earlier[-1] if earlier else counts[0][1])) if counts else 0

    def memory(self, requested: float) -> MemoryPeak | None:
        """Describe how memory ran out. ``requested`` is the size of the failed allocation, or 0."""
        peak_at, peak = self._fullest
        scope, used, limit = _nearest_limit(peak)
        if not limit:
            return None
        curve = [(at, v["process/memory_bytes"]) for at, v in self._samples if "process/memory_bytes" in v]
        sampled = peak["process/memory_bytes"]
        growth = _growth([*(point for point in curve if point[0] < peak_at), (peak_at, sampled)])
        others = max(0.0, used - sampled)  # files that the job has mapped may be charged to others
        left = limit - used
        if left > _UNSEEN_JUMP * limit and (growth[0] != STEADY or requested > left):
            growth = (JUMPED, 0.0, 0.0)
        job = min(max(sampled, self.largest_process), limit - others)
        return MemoryPeak(job, others, limit, scope, *growth, requested)


def _uses(values: Mapping[str, float]) -> Iterator[tuple[str, float, float]]:
    for scope, used, limit in (
        ("container", "cgroup/memory_used_bytes", "cgroup/memory_limit_bytes"),
        ("machine", "host/memory_used_bytes", "host/memory_total_bytes"),
    ):
        if used in values and values.get(limit):
            yield scope, values[used], values[limit]


def _nearest_limit(values: Mapping[str, float]) -> tuple[str, float, float]:
    return min(_uses(values), key=lambda use: use[2] - use[1], default=("", 0.0, 0.0))


def _pressure(values: Mapping[str, float]) -> float:
    _, used, limit = _nearest_limit(values)
    return used / limit if limit else 0.0


def _growth(curve: list[tuple[float, float]]) -> tuple[str, float, float]:
    """Classify the growth up to the peak. Only the second half counts, as every job grows at first."""
    end, peak = curve[-1]
    halfway = (curve[0][0] + end) / 2
    later = curve[max(at for at, point in enumerate(curve) if point[0] <= halfway) :]
    gained, seconds = peak - later[0][1], end - later[0][0]
    if gained <= 0.03 * peak:
        return LEVEL, 0.0, 0.0
    # An even rise takes 70% of the time from here to there.
    start, finish = peak - 0.85 * gained, peak - 0.15 * gained
    low = max(at for at, (_, size) in enumerate(later) if size <= start)
    high = min(at for at, (_, size) in enumerate(later) if size >= finish and at >= low)
    rise = _time_of(finish, later[high - 1], later[high]) - _time_of(start, later[low], later[low + 1])
    if high - low < 3 or rise < 0.45 * seconds:
        return JUMPED, gained, later[high][0] - later[low][0]
    return STEADY, gained, seconds


def _time_of(size: float, before: tuple[float, float], after: tuple[float, float]) -> float:
    """Interpolate when memory passed ``size``. The samples' own times would make a short rise look long."""
    return before[0] + (after[0] - before[0]) * (size - before[1]) / (after[1] - before[1])
