"""Reads the Linux scheduler's counters for the job's threads, and for the CPUs that they may use."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

# Places in a stat file, counted from the field after the name. See proc_pid_stat(5).
_PARENT, _CPU_TIMES, _PROCESSOR = 1, slice(11, 15), 36


class ThreadTime(NamedTuple):
    """The seconds that one thread has run and waited. ``folder`` is its folder in /proc."""

    folder: str
    running: float
    waiting: float  # ready to run, without a CPU


class HostTimes(NamedTuple):
    """The host's CPU counters since boot, in seconds."""

    idle: dict[int, float]  # by CPU
    stolen: dict[int, float]
    forks: int  # processes and threads that were started since boot


class SchedulerStats:
    """Follows the process ``pid`` and its descendants. Times are in seconds.

    It is asked several times a second, so it reads /proc itself: psutil would open every process's files.
    """

    def __init__(self, pid: int, proc: Path = Path("/proc")) -> None:
        self._proc, self._tick = str(proc), os.sysconf("SC_CLK_TCK")
        self._members, self._seen = {pid}, {os.getpid()}
        self._threads: dict[str, tuple[int, int]] = {}
        self._names: dict[str, str] = {}

    def host_times(self) -> HostTimes:
        idle, stolen, forks = {}, {}, 0
        with open(f"{self._proc}/stat", "rb") as file:
            for line in file.read().split(b"\n")[1:]:
                if line.startswith(b"cpu"):
                    name, *ticks = line.split()
                    idle[int(name[3:])] = (int(ticks[3]) + int(ticks[4])) / self._tick
                    stolen[int(name[3:])] = int(ticks[7]) / self._tick
                elif line.startswith(b"processes"):
                    forks = int(line.split()[1])
        return HostTimes(idle, stolen, forks)

    def find_threads(self) -> None:
        """Updates the list of the job's threads. A process stays on it after its parent has exited."""
        alive = {int(name) for name in os.listdir(self._proc) if name.isdigit()}
        parents = {pid: read_stat(f"{self._proc}/{pid}") for pid in alive - self._seen}
        self._members, self._seen = self._members & alive, alive
        while born := [pid for pid, stat in parents.items() if stat and int(stat[_PARENT]) in self._members]:
            self._members.update(born)
            parents = {pid: stat for pid, stat in parents.items() if pid not in self._members}
        self._threads = {folder: self._threads.get(folder, (0, 0)) for folder in self._thread_folders()}
        self._names = {folder: name for folder, name in self._names.items() if folder in self._threads}

    def thread_times(self) -> list[ThreadTime]:
        """Returns the times of each thread that has run since the last call."""
        found = []
        for folder, before in list(self._threads.items()):
            if not (fields := _read(f"{folder}/schedstat").split()):
                del self._threads[folder]
            elif (now := (int(fields[0]), int(fields[1]))) != before:
                self._threads[folder] = now
                running, waiting = (max(0, a - b) / 1e9 for a, b in zip(now, before, strict=True))
                found.append(ThreadTime(folder, running, waiting))
        return found

    def is_alive(self, thread: ThreadTime) -> bool:
        return thread.folder in self._threads

    def name_of(self, thread: ThreadTime) -> str:
        if thread.folder not in self._names:
            self._names[thread.folder] = _read(f"{thread.folder}/comm").decode(errors="replace")
        return self._names[thread.folder]

    def cpu_seconds(self) -> float:
        """Returns the job's total CPU time, including threads and child processes that have ended."""
        stats = (read_stat(f"{self._proc}/{pid}") for pid in self._members)
        return sum(int(ticks) for stat in stats for ticks in stat[_CPU_TIMES]) / self._tick

    def allowed_cpus(self, threads: Collection[ThreadTime]) -> set[int]:
        cpus: set[int] = set()
        for thread in threads:
            with contextlib.suppress(OSError):
                cpus |= os.sched_getaffinity(int(thread.folder.rpartition("/")[2]))
        return cpus

    def last_cpu(self, thread: ThreadTime) -> int | None:
        stat = read_stat(thread.folder)
        return int(stat[_PROCESSOR]) if stat else None

    def _thread_folders(self) -> Iterator[str]:
        for folder in (f"{self._proc}/{pid}/task" for pid in self._members):
            with contextlib.suppress(OSError):
                yield from (f"{folder}/{name}" for name in os.listdir(folder))


def read_stat(folder: str) -> list[bytes]:
    """Returns the fields after the name in a process's or thread's stat file, or none if it has ended."""
    return _read(f"{folder}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    """Reads a small file in /proc. Returns nothing if its thread has ended."""
    try:
        handle = os.open(path, os.O_RDONLY)
        try:
            return os.read(handle, 2048)
        finally:
            os.close(handle)
    except OSError:
        return b""
