"""Runs the health checks and failure analysis during a job, and records their results in its status."""

from __future__ import annotations

import contextlib
import resource
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mldiag.agent.collect.job_log import JobLog
from mldiag.agent.health.checks import HealthChecks
from mldiag.agent.health.failure_analyzer import FailureAnalyzer
from mldiag.agent.health.stacks import Crash, StackCollector
from mldiag.agent.run_state import RunState
from mldiag.analysis.diagnosis.series import HostMeasurements
from mldiag.model.causes import Verdict
from mldiag.model.concurrency import at_most
from mldiag.model.states import UNSUCCESSFUL, Outcome, describe_error
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Info


@dataclass
class Monitor:
    """The collector's link to the health checks. A failure in a check or the verdict is only a warning."""

    store: str
    state: RunState
    log: JobLog
    series: HostMeasurements
    stacks: StackCollector
    checks: HealthChecks
    analyzer: FailureAnalyzer
    _since_last_good: Callable[[Verdict, Info], Verdict] | None = None

    def observe(self, tables: list[Table], notes: list[dict[str, Any]]) -> None:
        """Passes a batch to the checks, and puts the ranks' step rates into the status."""
        with self._errors_as_warning("the health checks failed"):
            self.checks.add(tables)
            for note in notes:
                if note["kind"] == "waiting":
                    self.checks.add_waiting(note["rank"], note["share"])
            self.state.status.paces = self.checks.paces()

    def add_crashes(self) -> None:
        """Adds the stacks of crashed processes to the log and to the run's info."""
        self.log.finish_lines()
        crashes = list(self.stacks.crashes())
        texts = [_marked_with_rank(crash) for crash in crashes]
        for crash, text in zip(crashes, texts, strict=True):
            self.log.add("log", text.encode(), crash.time)
        if texts:
            with self.state.lock:
                self.state.add_stacks("crash", "\n".join(texts))
                for crash in crashes:
                    if crash.is_only_rank and crash.rank is not None:
                        self.state.add_rank(crash.rank)  # it may have crashed before it recorded a step

    def find_baseline(self, seconds: float) -> None:
        """Finds the task's last good run for the verdict. If that fails, readers look for it later."""
        from mldiag.analysis.performance.last_good import find_last_good, with_changes

        with self.state.lock:
            status, info = self.state.snapshot()
        if min(status.ranks, default=0) == 0:  # only one host, since it reads all of that run's statuses
            with contextlib.suppress(Exception):
                found = at_most(seconds, lambda: find_last_good(self.store, status, info))
                self._since_last_good = lambda verdict, info: with_changes(verdict, found, info)

    def conclude(self, outcome: Outcome) -> None:
        """Raises the last alerts and, for a job that did not succeed, sets the status's verdict."""
        with self._errors_as_warning("the health checks failed"):
            self.checks.raise_due()
            if outcome.state == "succeeded":
                self.checks.warn_if_stop_on_is_unusable(final=True)
        if outcome.state in UNSUCCESSFUL:
            with self._errors_as_warning("there is no verdict"):
                status, peak = self.state.status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
                if outcome.exit_code and sys.platform == "linux":  # there in KiB
                    self.series.history.largest_process = 1024.0 * peak
                status.verdict = self.analyzer.verdict(status, outcome, self.series)
                if self._since_last_good:
                    status.verdict = self._since_last_good(status.verdict, self.state.snapshot()[1])

    @contextlib.contextmanager
    def _errors_as_warning(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.state.warn(consequence, f"{consequence}: {describe_error(error)}")


def _marked_with_rank(crash: Crash) -> str:
    """Formats a crash's stacks for the log. In a job of several ranks, each line names its rank."""
    prefix = "" if crash.rank is None or crash.is_only_rank else f"[rank{crash.rank}]: "
    return "".join(prefix + line for line in crash.stacks.splitlines(keepends=True))
