"""Measures what the machine does to the job: the CPU time that it withholds, and how fast its CPUs are."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from mldiag.agent.system.cgroup import find_cpu_quota
from mldiag.agent.system.scheduling import Scheduler, ThreadTime
from mldiag.model import contention as series

_SHORTEST_SPAN, _SPAN_OF_AGE = 0.2, 1 / 50  # a short job needs many samples, and a long one has them anyway
_BUDGET = 0.004  # of a core; a job with very many threads is sampled less often
_TIMINGS_IN_A_SPAN = 4
_MOST_STEAL = 0.9
_HASHED = bytes(1 << 14)
_MOSTLY_ASLEEP = 0.1  # of the time on a CPU; below it the CPU's speed hardly matters


class Usage(NamedTuple):
    """Seconds within one span of time. All but the first are summed over threads or CPUs."""

    span: float
    running: float
    waiting: float
    stolen: float  # from the job's threads, by the hypervisor
    others: float  # of the job's CPUs, used by other processes or stolen
    cpus: int
    quota: float  # in CPUs


def delay_of(usage: Usage) -> tuple[float, float]:
    """The seconds by which others held the job up, and the rest of those in which it wanted a CPU.

    Threads that wait for each other, or for the job's own quota, would also wait on an empty machine. So only
    the CPU time that the job could have had is lost, and no more of it than others have used.
    """
    wanted = usage.running + usage.waiting + usage.stolen
    active = min(usage.span, wanted)
    possible = min(wanted, usage.cpus * active, usage.quota * usage.span)
    lost = max(0.0, min(possible - usage.running, usage.others))
    delay = active * lost / (usage.running + lost) if lost else 0.0
    return delay, active - delay


def time_fixed_tasks() -> tuple[float, float]:
    """The CPU time of a little Python, and of a hash.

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


class Contention:
    """Raises OSError where there is no /proc. The calling thread ends up bound to one CPU."""

    def __init__(self, pid: int) -> None:
        self._pid, self._scheduler = pid, Scheduler(pid)
        self._host = self._scheduler.host_times()
        self._scheduler.find_threads()
        self._scheduler.thread_times()
        self._used, self._sampled_at = self._scheduler.cpu_seconds(), time.monotonic()
        self._quota = find_cpu_quota(Path(f"/proc/{pid}"))
        self._throttled = self._quota.throttled_seconds() if self._quota else 0.0
        self._threads: list[ThreadTime] = []
        self._cpu: int | None = None
        self._visited: set[int] = set()

    def samples(self, longest_span: float, wait: Callable[[float], bool]) -> Iterator[dict[str, float]]:
        """Until ``wait``, which sleeps, says that the job has ended."""
        started, cost, ended, is_busy = time.monotonic(), 0.0, False, True
        while not ended:
            span = max(_SHORTEST_SPAN, _SPAN_OF_AGE * (time.monotonic() - started))
            span = max(min(span, longest_span), cost / _BUDGET)
            count, timings, cost_before = _TIMINGS_IN_A_SPAN if is_busy else 1, [], time.thread_time()
            while len(timings) < count and not ended:
                self._move_to_job()
                ended = wait(span / count)
                timings.append(time_fixed_tasks())
            values, (python, hashing) = self._sample(), zip(*timings, strict=True)
            is_busy = values[series.RUNNING] + values[series.DELAY] > 100 * _MOSTLY_ASLEEP
            limit = 2 * min(python)  # an interrupt can multiply one timing
            values[series.PYTHON_TASK] = statistics.fmean(min(each, limit) for each in python)
            yield {**values, series.HASH_TASK: statistics.median(hashing)}
            cost += (time.thread_time() - cost_before - cost) / 8

    def _move_to_job(self) -> None:
        """Each CPU of a virtual machine has neighbours of its own, and so a speed of its own."""
        weights = [thread.running for thread in self._threads]
        cpu = self._scheduler.last_cpu(random.choices(self._threads, weights)[0]) if any(weights) else None
        if cpu is not None:
            self._visited.add(cpu)
        if cpu not in (None, self._cpu):
            self._cpu = cpu
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, {cpu})

    def _sample(self) -> dict[str, float]:
        scheduler, before, used_before = self._scheduler, self._host, self._used
        self._host = host = scheduler.host_times()
        if host.forks != before.forks:
            scheduler.find_threads()
        self._threads, self._used, now = scheduler.thread_times(), scheduler.cpu_seconds(), time.monotonic()
        span, self._sampled_at = now - self._sampled_at, now
        cpus = scheduler.allowed_cpus(self._threads) & host.idle.keys() & before.idle.keys() or set()
        running = sum(thread.running for thread in self._threads)
        waiting = sum(thread.waiting for thread in self._threads)
        taken = {cpu: max(0.0, span - host.idle[cpu] + before.idle[cpu]) for cpu in cpus}
        visited, self._visited = self._visited & cpus or cpus, set()
        stolen = sum(host.stolen[cpu] - before.stolen[cpu] for cpu in visited)
        steal = (
            min(_MOST_STEAL, stolen / max(running / len(cpus), sum(taken[cpu] for cpu in visited)))
            if running and cpus
            else 0.0
        )
        others = max(stolen, sum(taken.values()) - max(running, self._used - used_before))
        quota = self._quota.cpus if self._quota else math.inf
        usage = Usage(span, running, waiting, running * steal / (1 - steal), others, len(cpus), quota)
        delay, rest = delay_of(usage)
        seconds = {
            series.DELAY: delay,
            series.RUNNING: rest,
            series.CPU_WAIT: waiting,
            series.OTHERS: others - stolen,
            series.STEAL: steal * span,
        }
        if self._quota:
            throttled, self._throttled = self._throttled, self._quota.throttled_seconds()
            seconds[series.THROTTLED] = max(0.0, self._throttled - throttled)
        busiest = max((thread.running + thread.waiting for thread in self._threads), default=0.0)
        threads = (running + waiting) / busiest if busiest else 0.0
        return {**{name: 100 * value / span for name, value in seconds.items()}, series.THREADS: threads}
