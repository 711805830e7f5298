"""Counts the threads and processes that share a job's work, without those that only wake now and then."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence

from mldiag.agent.system.scheduling import ThreadTime

# The first thread of a pool also does the serial work, so the others are compared with the second.
_OF_THE_FIRST, _OF_THE_SECOND = 0.2, 0.5


def count_busy(threads: Sequence[ThreadTime], name_of: Callable[[ThreadTime], str]) -> tuple[int, int]:
    """Returns the size of the busiest pool of threads, and the number of busy processes.

    A pool is one process's threads of one name. A framework has several, which take turns.
    """
    pools: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
    processes: dict[str, float] = collections.defaultdict(float)
    for thread in threads:
        process = thread.folder.rpartition("/")[0]
        pools[process, name_of(thread)].append(thread.running)
        processes[process] += thread.running
    return _count_equals(max(pools.values(), key=sum, default=[])), _count_equals(processes.values())


def _count_equals(seconds: Iterable[float]) -> int:
    ordered = sorted(filter(None, seconds), reverse=True)
    if len(ordered) < 2:
        return len(ordered)
    least = max(_OF_THE_FIRST * ordered[0], _OF_THE_SECOND * ordered[1])
    return sum(each >= least for each in ordered)
