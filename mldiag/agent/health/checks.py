"""Turns what the agent collects into alerts."""

from __future__ import annotations

import collections
import functools
import statistics
import threading
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from mldiag.agent.health.hangs import Hang, HangFinder
from mldiag.agent.health.other_hosts import Peers
from mldiag.agent.health.stacks import Stacks
from mldiag.agent.health.webhook import Webhook
from mldiag.agent.spool import Spool
from mldiag.agent.system.host import is_alive
from mldiag.analysis.diagnosis.series import Series
from mldiag.analysis.health.hangs import outline
from mldiag.analysis.health.losses import Losses
from mldiag.analysis.health.pace import Silence, Speed
from mldiag.analysis.health.stragglers import Stragglers
from mldiag.analysis.health.trends import DISK, MEMORY, course_of
from mldiag.job import Job
from mldiag.model import alerts, names
from mldiag.model.quantities import describe_bytes, describe_seconds
from mldiag.model.states import describe_error
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Event, Pace

_TICK = 0.5
_SECONDS_BETWEEN_LOOKS = 5.0
_LOOKS_IN_A_RUN = 30
_LONGEST_BETWEEN_LOOKS = 100.0
_SECONDS_FOR_A_LOSS, _SECONDS_TO_START = 5.0, 60.0
_SHARES_KEPT = 24
_MOST_PROCESSES = 64


class Host(Protocol):
    """What the watch needs of its agent."""

    def alert(self, event: Event, more: Iterable[str] = (), stacks: str | None = None) -> Event:
        """Keeps and prints it. Returns it masked."""

    def is_profiled(self, step: int, rank: int) -> bool: ...

    @property
    def has_stopped_the_job(self) -> bool: ...

    def stops_on(self, kind: str) -> bool: ...

    def stop_job(self, reason: Event) -> None: ...

    def warn(self, about: str, text: str) -> None: ...


class HealthChecks:
    """``add`` is quick, for the collector's thread. ``run`` and ``compare_ranks`` each need their own."""

    def __init__(self, job: Job, spool: Spool, host: Host, output_at: Callable[[], float]) -> None:
        self.series, self.stacks = Series(), Stacks(spool.path)
        self._settings, self._host, self._output_at = job.settings, host, output_at
        self._peers = Peers(job, spool.writer)
        self.webhook = Webhook(job, self._peers.claim, functools.partial(host.warn, "webhook"))
        self._finder = HangFinder(self.stacks, job.settings.hang_after, self._peers_steps)
        self._lock, self._over = threading.Lock(), threading.Event()
        self._due: collections.deque[Event] = collections.deque()
        self._silences: dict[int, Silence] = {}
        self._speeds: dict[int, Speed] = {}
        self._waiting: dict[int, collections.deque[float]] = {}
        self._hang: Hang | None = None
        self._peers_paces: list[Pace] = []
        self._filling: set[str] = set()
        self._started_at, self._stepping_since = time.time(), 0.0
        self._looked_at = self._seen_alive_at = time.monotonic()
        self._world: int | None = 1
        self._blocks: dict[int, str | None] = {}  # of each rank's last steps
        self._has_experiments = False

    def add(self, tables: Iterable[Table]) -> None:
        now = time.monotonic()
        times: dict[int, list[float]] = collections.defaultdict(list)
        with self._lock:
            if now - self._looked_at > 3 * self._settings.shipping_interval + 5:  # we were suspended too
                for silence in self._silences.values():
                    silence.since = now
                    silence.excuse(now)
            for table in sorted(tables, key=lambda table: table.times[0]):
                self._due += self.series.add(table)
                if table.rank is not None and table.group in names.TIMING_GROUPS:
                    times[table.rank] += table.times
                    self._add_step_times(table, table.rank)
            for rank, heard in times.items():
                self._silences.setdefault(rank, Silence(self._settings.hang_after, now)).heard(
                    sorted(heard), now
                )
            self._looked_at = now

    def set_experiments_apart(self) -> None:
        """The losses so far were a child run's, and the task may record none of its own."""
        with self._lock:
            self.series.losses, self._has_experiments = Losses(), True

    def add_waiting(self, rank: int, share: float) -> None:
        with self._lock:
            self._waiting.setdefault(rank, collections.deque(maxlen=_SHARES_KEPT)).append(share)

    def paces(self) -> list[Pace]:
        with self._lock:
            shares = {rank: statistics.fmean(each) for rank, each in self._waiting.items() if len(each) > 1}
            return [
                Pace(rank, s.step, s.step_time, shares.get(rank)) for rank, s in sorted(self._speeds.items())
            ]

    def run(self) -> None:
        next_look = 0.0
        while self._settings.alerts and not self._over.wait(_TICK):
            self.raise_due()
            self.warn_if_unguarded(final=False)
            if time.monotonic() > next_look:
                next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
                self._watch_trends()
            try:
                self._watch_silence()
            except OSError as error:  # a full spool, for one, which may pass
                self._host.warn("stacks", f"hangs are not noticed for now: {describe_error(error)}")

    def compare_ranks(self) -> None:
        """Rank 0's host compares all of the ranks, and any other its own."""
        stragglers = Stragglers()
        while self._settings.alerts and not self._over.wait(self._seconds_between_comparisons()):
            self._read_peers()
            if found := stragglers.look([*self.paces(), *self._peers_paces]):
                self._due.append(Event(alerts.STRAGGLER, time.time(), found[1], found[0]))

    def stop(self) -> None:
        self._over.set()

    def raise_due(self) -> None:
        while self._due:
            event = self._due.popleft()
            if self._settings.alerts:
                self._raise(event)
        if self.series.losses.diverged and self._host.stops_on(alerts.NON_FINITE) and not self._over.is_set():
            self._host.stop_job(Event(alerts.STOPPED, time.time(), "its loss is not finite"))

    def warn_if_unguarded(self, final: bool) -> None:
        """Says so when ``stop_on`` has nothing to act on, while there is still time to mend that."""
        now, stepping = time.time(), self._stepping_since
        overdue = now > (stepping + _SECONDS_FOR_A_LOSS if stepping else self._started_at + _SECONDS_TO_START)
        if (
            self._host.stops_on(alerts.NON_FINITE)
            and (final or overdue)
            and not (self.series.losses.has_training_loss or self._has_experiments)
        ):
            self._host.warn(
                "no loss",
                f"stop_on has {alerts.NON_FINITE}, but no training loss has been recorded, so a job that "
                "diverges is not stopped. Record one with metrics.record({'loss': loss}).",
            )
        if (
            self._host.stops_on(alerts.HANG)
            and not stepping
            and now > self._started_at + 10 * _SECONDS_TO_START
        ):
            self._host.warn(
                "no steps",
                f"stop_on has {alerts.HANG}, but no step has been seen, so a job that hangs is not stopped. "
                "Wrap the training loop in mldiag.steps.",
            )

    def _add_step_times(self, table: Table, rank: int) -> None:
        if names.HOST_STEP_TIME in table.columns:
            self._stepping_since = self._stepping_since or time.time()
            if self._blocks.setdefault(rank, table.block) != table.block:  # a slower trial is no slowdown
                self._blocks[rank], self._speeds[rank] = table.block, Speed(self._settings.slowdown_alert)
            speed = self._speeds.setdefault(rank, Speed(self._settings.slowdown_alert))
            profiled = functools.partial(self._host.is_profiled, rank=rank)
            slowdown = speed.add(table.steps, table.columns[names.HOST_STEP_TIME], profiled)
            if slowdown and rank == min(self._speeds):
                rise = slowdown.current / slowdown.usual - 1
                told = f"{slowdown} (+{rise:.0%}), and is still there at step {speed.step}"
                self._due.append(Event(alerts.SLOWDOWN, time.time(), told))

    def _raise(self, event: Event, more: Iterable[str] = (), stacks: str | None = None) -> None:
        event = self._host.alert(event, more, stacks)
        if event.kind in alerts.ALERTS:
            self.webhook.send(event, leads=min(self._speeds, default=0) == 0, alone=not self._has_peers())

    def _has_peers(self) -> bool:
        trainers = self.stacks.trainers()
        self._world = next((facts["world"] for facts in trainers.values()), self._world)
        return self._world is None or self._world > max(1, len(self._speeds))

    def _read_peers(self) -> None:
        if self._has_peers() and 0 in self._speeds:
            self._peers_paces = self._peers.paces(self._world - len(self._speeds) if self._world else 1)

    def _seconds_between_comparisons(self) -> float:
        # Each look at an object store reads every host's status.
        least = 3 * self._settings.shipping_interval if self._world != 1 and self._peers_paces else 0.0
        age = time.time() - self._started_at
        return min(_LONGEST_BETWEEN_LOOKS, max(_SECONDS_BETWEEN_LOOKS, least, age / _LOOKS_IN_A_RUN))

    def _peers_steps(self) -> dict[int, int]:
        """From a thread that can be abandoned, because a store that hangs may be why the job does."""
        reader = threading.Thread(target=self._read_peers, daemon=True)
        reader.start()
        reader.join(5.0)
        return {pace.rank: pace.step for pace in self._peers_paces if pace.step is not None}

    def _watch_silence(self) -> None:
        with self._lock:
            silences, now, hang = dict(self._silences), self._looked_at, self._hang
            steps = {rank: self._speeds[rank].step or 0 if rank in self._speeds else 0 for rank in silences}
        found = hang or self._finder.find(silences, steps, now, self._output_at())
        if found is None or self._over.is_set() or self._host.has_stopped_the_job:
            return
        if any(map(is_alive, found.pids)):
            self._seen_alive_at = now
        stepped = any(silences[rank].since > since for rank, since in found.silent.items())
        if stepped or now - self._seen_alive_at > self._settings.hang_after:
            self._hang = None
            if hang:
                told = "the job makes steps again" if stepped else "the silent processes have ended"
                self._raise(Event(alerts.RESUMED, time.time(), told))
        elif hang is None:
            self._hang, shown = found, found.stacks[:_MOST_PROCESSES]
            event = Event(alerts.HANG, time.time(), found.message, found.behind)
            self._raise(event, outline([s for s in shown if s.trains]), "".join(s.text for s in shown))
        elif self._is_to_be_stopped(hang, now):
            self._host.stop_job(Event(alerts.STOPPED, time.time(), "it hangs"))

    def _is_to_be_stopped(self, hang: Hang, now: float) -> bool:
        due = self._host.stops_on(alerts.HANG) and now > hang.stop_at
        if not (due and self._finder.stands_still(hang, now, self._output_at())):
            return False
        with self._lock:  # that took seconds
            return all(self._silences[rank].since == since for rank, since in hang.silent.items())

    def _watch_trends(self) -> None:
        history = self.series.history
        with self._lock:
            # Before its first step a job is still loading, and that has an end.
            since = self._stepping_since or self._started_at + 600
            courses = {
                (alerts.MEMORY, "memory"): course_of(history.memory_use(), since, MEMORY),
                (alerts.MEMORY, "/dev/shm"): course_of(history.space("shm"), since, MEMORY),
                (alerts.DISK, "the working directory's disk"): course_of(
                    history.space("disk"), self._started_at, DISK
                ),
            }
        for (kind, name), course in courses.items():
            if course and name not in self._filling:
                self._filling.add(name)
                told = (
                    f"{name} is on course to run out in {describe_seconds(course.seconds_left)}: "
                    f"{describe_bytes(course.used)} of {describe_bytes(course.limit)} are in use, "
                    f"and that grows by {describe_bytes(60 * course.per_second)} a minute"
                )
                self._raise(Event(kind, time.time(), told))
