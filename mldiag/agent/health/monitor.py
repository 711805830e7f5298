"""Joins the health watch and the inquest to the agent's ledger, its log and the job."""

from __future__ import annotations

import contextlib
import dataclasses
import resource
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import psutil

from mldiag.agent.collect.job_log import JobLog
from mldiag.agent.health import stopping
from mldiag.agent.health.checks import HealthChecks
from mldiag.agent.health.failure_analyzer import FailureAnalyzer
from mldiag.agent.health.stacks import Crash
from mldiag.agent.run_state import RunState
from mldiag.agent.spool import Spool
from mldiag.job import Job
from mldiag.model.causes import Verdict
from mldiag.model.concurrency import at_most
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome, describe_error
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Event, Info


@dataclass(frozen=True)
class Surroundings:
    ledger: RunState
    lock: threading.RLock  # guards the ledger
    log: JobLog
    masker: Masker
    say: Callable[[str], None]
    hurry: Callable[[], None]


class Monitor:
    def __init__(
        self,
        job: Job,
        spool: Spool,
        inquest: FailureAnalyzer,
        processes: Callable[[], list[psutil.Process]],
        around: Surroundings,
    ) -> None:
        self.watch = HealthChecks(job, spool, self, lambda: around.log.output_at)
        self._spool, self._inquest, self._around = spool, inquest, around
        self._ledger = around.ledger
        self._store = job.settings.store
        self._since_last_good: Callable[[Verdict, Info], Verdict] | None = None
        self._stopped_for: str | None = None
        self._stopper = threading.Thread(target=stopping.stop, args=(processes,), daemon=True)

    @property
    def has_stopped_the_job(self) -> bool:
        return self._stopped_for is not None

    def see(self, tables: list[Table], notes: list[dict[str, Any]]) -> None:
        with self._at_most_a_warning("the job's health is not watched"):
            self.watch.add(tables)
            for note in notes:
                if note["kind"] == "waiting":
                    self.watch.add_waiting(note["rank"], note["share"])
            self._ledger.status.paces = self.watch.paces()

    def set_experiments_apart(self) -> None:
        self.watch.set_experiments_apart()

    def add_crashes(self) -> None:
        self._around.log.finish_lines()
        crashes = list(self.watch.stacks.crashes())
        texts = [_marked_with_rank(crash) for crash in crashes]
        for crash, text in zip(crashes, texts, strict=True):
            self._around.log.add("log", text.encode(), crash.time)
        if texts:
            with self._around.lock:
                self._ledger.add_stacks("crash", "\n".join(texts))
                for crash in crashes:
                    if crash.is_only_rank and crash.rank is not None:
                        self._ledger.add_rank(crash.rank)  # it may have crashed before it recorded a step

    def wait_until_stopped(self) -> None:
        """A shell dies at once, while its children still save a checkpoint."""
        if self._stopper.is_alive():
            self._stopper.join()

    def revised(self, outcome: Outcome) -> Outcome:
        return (
            dataclasses.replace(outcome, state="failed", error=self._stopped_for)
            if self._stopped_for
            else outcome
        )

    def look_back(self, seconds: float) -> None:
        """Finds the task's last good run for the verdict. Where that fails, a reader of the run does."""
        from mldiag.analysis.performance.last_good import find_last_good, with_changes

        with self._around.lock:
            status, info = self._ledger.snapshot()
        if min(status.ranks, default=0) == 0:  # or each of many hosts would read all of that run's statuses
            with contextlib.suppress(Exception):
                found = at_most(seconds, lambda: find_last_good(self._store, status, info))
                self._since_last_good = lambda verdict, info: with_changes(verdict, found, info)

    def conclude(self, outcome: Outcome) -> None:
        with self._at_most_a_warning("the job's health is not watched"):
            self.watch.raise_due()
            if outcome.state == "succeeded":
                self.watch.warn_if_unguarded(final=True)
        if outcome.state in UNSUCCESSFUL:
            with self._at_most_a_warning("there is no verdict"):
                status, peak = self._ledger.status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
                if outcome.exit_code and sys.platform == "linux":  # there in KiB
                    self.watch.series.history.largest_process = 1024.0 * peak
                status.verdict = self._inquest.verdict(status, outcome, self.watch.series)
                if self._since_last_good:
                    status.verdict = self._since_last_good(status.verdict, self._ledger.snapshot()[1])

    def alert(self, event: Event, more: Iterable[str] = (), stacks: str | None = None) -> Event:
        around = self._around
        with around.lock:
            self._ledger.event(event.kind, event.message, event.time, event.rank)
            if stacks:
                self._ledger.add_stacks(event.kind, stacks)
        around.hurry()
        for line in (f"{event.kind}: {event.message}", *more):
            around.say("".join(c if c.isprintable() else " " for c in around.masker.text(line)))
        return dataclasses.replace(event, message=around.masker.text(event.message))

    def is_profiled(self, step: int, rank: int) -> bool:
        return self._ledger.sessions.is_profiled(step, rank)

    def stops_on(self, kind: str) -> bool:
        return kind in self._ledger.info.stop_on.split(",") and not self.has_stopped_the_job

    def stop_job(self, reason: Event) -> None:
        told = f"mldiag stopped the job, because {reason.message} and stop_on asks for that"
        self.alert(dataclasses.replace(reason, message=told))
        with contextlib.suppress(OSError):
            self._spool.stopping.write_text(told)
        self._stopped_for = told
        self._stopper.start()

    def warn(self, about: str, text: str) -> None:
        with self._around.lock:
            self._ledger.warn(about, text)

    @contextlib.contextmanager
    def _at_most_a_warning(self, loss: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.warn(loss, f"{loss}: {describe_error(error)}")


def _marked_with_rank(crash: Crash) -> str:
    """A crash's stacks for the log. In a job of several ranks, each line says whose it is."""
    prefix = "" if crash.rank is None or crash.is_only_rank else f"[rank{crash.rank}]: "
    return "".join(prefix + line for line in crash.stacks.splitlines(keepends=True))
