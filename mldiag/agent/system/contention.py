"""Measures how the machine affects the job: how much CPU time it withholds, and how fast its CPUs are."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mldiag.agent.system.busy_threads import count_busy
from mldiag.agent.system.cgroup import CpuLimit
from mldiag.agent.system.means import Means
from mldiag.agent.system.scheduling import SchedulerStats, ThreadTime
from mldiag.model import contention as series

_SHORTEST_SPAN, _SPAN_OF_AGE = 0.2, 1 / 50  # a short job needs many samples, and a long one has them anyway
# The share of a core to spend, after some free seconds. A job with many threads is sampled less often.
_BUDGET, _ALLOWANCE = 0.002, 0.08
_TIMINGS_IN_A_SPAN = 4
_MOST_STEAL = 0.9
_LONGEST_WAIT = 1.0  # seconds, for a CPU
_OF_THE_BUSIEST = 0.1  # a thread that runs less only wakes now and then, and its waits delay nothing
_COUNTER_ERROR = 0.05  # seconds
_HASHED = bytes(1 << 14)
_MOSTLY_ASLEEP = 0.1  # of the time on a CPU; below it the CPU's speed hardly matters


class CpuUsage(NamedTuple):
    """The CPU seconds used and waited within one span of time, summed over threads or CPUs."""

    span: float
    running: float
    waiting: float
    busiest: float  # the most that one thread has run and waited
    longest: float  # the most that one thread has run
    stolen: float  # from the job's threads, by the hypervisor
    others: float  # of the job's CPUs, used by other processes or stolen
    cpus: int
    quota: float  # in CPUs
    used: float = 0.0  # like ``running``, with threads and processes that have ended


def delay_of(usage: CpuUsage) -> tuple[float, float]:
    """Returns the seconds by which others delayed the job, and the rest of the time that it wanted a CPU.

    Threads that wait for each other, or for the job's own quota, would also wait on an empty machine. So only
    the CPU time that the job could have had is lost, and no more of it than others have used.
    """
    wanted = usage.running + usage.waiting + usage.stolen
    # A wait is counted when it ends, so one thread can show more than the span. The span before showed less.
    active = min(max(usage.span, usage.busiest), wanted)
    possible = min(wanted, usage.cpus * active, usage.quota * max(usage.span, active))
    lost = max(0.0, min(possible - usage.running, usage.others))
    delay = min(active * lost / (usage.running + lost), active - usage.longest) if lost else 0.0
    return delay, active - delay


def time_fixed_tasks() -> tuple[float, float]:
    """Returns the CPU time that a short Python loop takes, and that a hash takes.

    Python slows down when a neighbour shares the core. The hash hardly does, and so tells the core's clock.
    """
    _count(300)  # the caches are cold after a sleep
    digest = hashlib.md5(_HASHED[:1000], usedforsecurity=False)
    began = time.thread_time()
    _count(1000)
    counted = time.thread_time()
    digest.update(_HASHED)
    return counted - began, time.thread_time() - counted


def _count(until: int) -> None:
    total = 0
    for number in range(until):
        total += number * number % 7


class ContentionMeter:
    """Samples a job's CPU contention. It needs /proc, and binds the calling thread to one CPU."""

    def __init__(self, pid: int, on_reading: Callable[[float, Means], None]) -> None:
        self._on_reading = on_reading
        self._scheduler = SchedulerStats(pid)
        self._host = self._scheduler.host_times()
        self._scheduler.find_threads()
        self._scheduler.thread_times()
        self._used, self._sampled_at = self._scheduler.cpu_seconds(), time.monotonic()
        self._limit = CpuLimit(Path(f"/proc/{pid}"))
        self._threads: list[ThreadTime] = []
        self._unused = 0.0
        self._cpu: int | None = None
        self._visited: set[int] = set()

    def samples(self, longest_span: float, wait: Callable[[float], bool]) -> Iterator[dict[str, float]]:
        """Yields samples until ``wait``, which sleeps, returns True because the job has ended."""
        started, cost, count, ended = time.monotonic(), 0.0, _TIMINGS_IN_A_SPAN, False
        values: dict[str, float] = {}
        while not ended:
            span = max(_SHORTEST_SPAN * (1 + (count == 1)), _SPAN_OF_AGE * (time.monotonic() - started))
            span = max(min(span, longest_span), cost / _BUDGET if time.thread_time() > _ALLOWANCE else 0.0)
            timings: list[tuple[float, float]] = []
            cost_before = time.thread_time()
            while len(timings) < count and not ended:
                self._move_to_job()
                ended = wait(span / count)
                timings.append(time_fixed_tasks())
            earlier, (found, reading) = self._threads, self._sample()
            # A thread's counters vanish with it, so its last span is assumed to be like the one before.
            gone = sum(each.running for each in earlier if not self._scheduler.is_alive(each))
            if not values or not (ended or 2 * gone > sum(each.running for each in earlier)):
                values = found | _speeds(timings)
                self._on_reading(time.time(), reading)
            yield values
            is_busy = values[series.RUNNING] + values[series.DELAY] > 100 * _MOSTLY_ASLEEP
            count = _TIMINGS_IN_A_SPAN if is_busy else 1
            cost += (time.thread_time() - cost_before - cost) / 4

    def _move_to_job(self) -> None:
        """Moves to a CPU that the job uses, since each CPU of a virtual machine has its own speed."""
        weights = [thread.running for thread in self._threads]
        cpu = self._scheduler.last_cpu(random.choices(self._threads, weights)[0]) if any(weights) else None
        if cpu is not None:
            self._visited.add(cpu)
            if cpu != self._cpu:
                self._cpu = cpu
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(0, {cpu})

    def _sample(self) -> tuple[dict[str, float], Means]:
        throttled = self._limit.update()
        usage, steal = self._usage()
        # A thread can make up only for the time that earlier spans have left unused.
        delay, rest = delay_of(usage._replace(busiest=min(usage.busiest, usage.span + self._unused)))
        self._unused = min(_LONGEST_WAIT, self._unused + usage.span - delay - rest)
        seconds = {
            series.DELAY: delay,
            series.RUNNING: rest,
            series.CPU: usage.running,
            series.CPU_WAIT: usage.waiting,
            series.OTHERS: usage.others,
            series.STEAL: steal * usage.span,
        }
        if self._limit.quota:
            seconds[series.THROTTLED] = throttled
        threads = (usage.running + usage.waiting) / usage.busiest if usage.busiest else 0.0
        values = {name: 100 * each / usage.span for name, each in seconds.items()}
        return {**values, series.THREADS: threads}, self._reading(usage, throttled)

    def _reading(self, usage: CpuUsage, throttled: float) -> Means:
        """Returns a span's figures under their names in ``MachineUse``."""
        cpus, span = min(usage.cpus, usage.quota), usage.span
        pool_threads, processes = count_busy(self._threads, self._scheduler.name_of)
        busy = [each for each in self._threads if each.running >= _OF_THE_BUSIEST * usage.longest]
        idle = min(cpus * span, usage.cpus * span - usage.others) - usage.used
        seconds = {
            "cpus_used": usage.used,
            "cpus_idle": max(0.0, idle),
            "cpus_of_others": usage.others,
            "cpus_throttled": throttled,
            "threads_waiting": sum(each.waiting for each in busy),
            "busiest_thread": usage.longest,
        }
        counts = {"cpus_allowed": usage.cpus, "pool_threads": pool_threads, "busy_processes": processes}
        return Means(span, {"cpus": cpus, **counts, **{name: each / span for name, each in seconds.items()}})

    def _usage(self) -> tuple[CpuUsage, float]:
        """Returns the usage since the last call, and the share of steal on the CPUs that the job used."""
        scheduler, before, used_before = self._scheduler, self._host, self._used
        self._host = host = scheduler.host_times()
        if host.forks != before.forks:
            scheduler.find_threads()
        self._threads, self._used, now = scheduler.thread_times(), scheduler.cpu_seconds(), time.monotonic()
        span, self._sampled_at = now - self._sampled_at, now
        running = sum(thread.running for thread in self._threads)
        waiting = sum(thread.waiting for thread in self._threads)
        busiest = max((thread.running + thread.waiting for thread in self._threads), default=0.0)
        longest = max((thread.running for thread in self._threads), default=0.0)
        known = host.idle.keys() & before.idle.keys()
        cpus = scheduler.allowed_cpus(self._threads) & known or known
        taken = {cpu: max(0.0, span - host.idle[cpu] + before.idle[cpu]) for cpu in cpus}
        visited, self._visited = self._visited & cpus or cpus, set()
        stolen = sum(max(0.0, host.stolen[cpu] - before.stolen[cpu]) for cpu in visited)
        steal = min(_MOST_STEAL, stolen / max(stolen, sum(taken[cpu] for cpu in visited))) if stolen else 0.0
        used = max(running, self._used - used_before)
        others = max(stolen, sum(taken.values()) - used)
        quota = self._limit.quota.cpus if self._limit.quota else math.inf
        from_job = min(stolen, running * steal / (1 - steal))
        # The processes' counters are coarse, so they count only if they show clearly more.
        used = used if used > running + _COUNTER_ERROR else running
        usage = CpuUsage(span, running, waiting, busiest, longest, from_job, others, len(cpus), quota, used)
        return usage, steal


def _speeds(timings: Sequence[tuple[float, float]]) -> dict[str, float]:
    python, hashing = zip(*timings, strict=True)
    limit = 2 * min(python)  # an interrupt can multiply one timing
    mean = statistics.fmean(min(each, limit) for each in python)
    return {series.PYTHON_TASK: mean, series.HASH_TASK: statistics.median(hashing)}
