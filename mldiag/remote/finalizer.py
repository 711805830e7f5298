"""Writes to a run from outside, where an agent never started, died, or could not know why it was stopped.

It is one more writer on the agent's host, so it changes no file of the agent's, and speaks for that host.
No verdict depends on the store, and each use of the store waits ``exit_wait`` at most.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.analysis.diagnosis.stored import verdict_from_outside
from mldiag.analysis.performance.last_good import find_last_good, with_changes
from mldiag.job import Job
from mldiag.model.causes import Verdict
from mldiag.model.concurrency import at_most
from mldiag.model.identity import new_dated_id
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome, describe_error, describe_outcome
from mldiag.store.backends.files import Files
from mldiag.store.formats import layout
from mldiag.store.formats.chunk import Chunk, LogEntry, encode_chunk
from mldiag.store.formats.records import Event, Info, Pointer, Status, encode
from mldiag.store.run_files import RunFiles

_SECONDS_FOR_A_BASELINE = 2.0

Result = TypeVar("Result")
Lines = Sequence[tuple[float, str]]  # each with its time and its line end


@dataclass(frozen=True)
class Account:
    """What a scheduler knows of one host's end."""

    outcome: Outcome
    started_at: float
    ended_at: float
    troubles: Sequence[str] = ()
    log: Lines = ()
    events: Sequence[Event] = ()


@dataclass(frozen=True)
class Ending:
    verdict: Verdict | None
    last_metrics: dict[str, float]
    is_news: bool = True  # no agent has said it in a log that the user sees


class Finalizer:
    """``job`` is already masked."""

    def __init__(self, job: Job, masker: Masker, say: Callable[[str], None]) -> None:
        self.job, self._masker, self._say = job, masker, say
        self._source = RunFiles(Files(job.settings.store), layout.RunLayout.of(job.run_id))
        self._store_answers = True
        self._written: list[Status] = []

    def writers(self) -> list[Status]:
        """Of this attempt, by their start."""
        found = self._from_the_store(self._source.statuses) or []
        return sorted((s for s in found if s.attempt == self.job.attempt), key=lambda s: s.started_at)

    def status(self, host: str, started_at: float) -> Status:
        job, times = self.job, (started_at, started_at, 0.0)
        return Status(
            new_dated_id(), job.run_id, job.name, job.attempt, host, *times, job.task, job.try_number
        )

    def closing(self, host: str, agent: Status | None, account: Account) -> Status:
        outcome = account.outcome
        outcome = dataclasses.replace(outcome, error=outcome.error and self._masker.text(outcome.error))
        # Whatever the two clocks say, we come after the agent.
        started_at = agent.started_at + 0.001 if agent else account.started_at
        ended_at = max(started_at, account.ended_at)
        is_news = not (agent and agent.outcome == outcome)
        events = [*account.events, *[Event("ended", ended_at, describe_outcome(outcome))][:is_news]]
        status = dataclasses.replace(
            agent or self.status(host, started_at),
            writer=new_dated_id(),
            started_at=started_at,
            heartbeat_at=ended_at,
            outcome=outcome,
            ended_at=ended_at,
            events=[dataclasses.replace(event, message=self._masker.text(event.message)) for event in events],
            captures=[],
            chunk_count=0,
            summaries={},
            verdict=None,
        )
        if outcome.state in UNSUCCESSFUL:
            found = [
                self._verdict(agent or status, outcome, account, bool(agent)),
                agent.verdict if agent else None,
            ]
            status.verdict = max(filter(None, found), key=lambda verdict: verdict.weight)
            if outcome.state != "cancelled" and not status.verdict.last_good:
                status.verdict = self._with_changes(status.verdict, status, agent)
        return status

    def write(self, status: Status, log: Lines = (), cloud_job: dict[str, Any] | None = None) -> None:
        # As one text, since a private key spans lines.
        entries = (
            [LogEntry(log[0][0], "stdout", self._masker.text("".join(text for _, text in log)))]
            if log
            else []
        )
        info = self._info(cloud_job)
        self._from_the_store(
            lambda: self._write(dataclasses.replace(status, chunk_count=len(entries)), info, entries)
        )

    def publish_ends(self) -> None:
        """Or ML Diagnostics would show the run as active. It comes last, so that it delays no status."""
        if "ml_diagnostics" not in self.job.settings.publishes_to:
            return
        from mldiag.publish.publisher import Publisher

        publisher = Publisher(dataclasses.replace(self.job.settings, publish_to="ml_diagnostics"))
        (to,) = publisher.destinations
        try:
            problems = at_most(
                self.job.seconds_for_exit(),
                lambda: [publisher.publish(to, self._source, status) for status in self._written],
            )
        except TimeoutError:
            problems = [f"{to.title} did not take the run's end in time"]
        for problem in dict.fromkeys(filter(None, problems)):
            self._say(f"warning: {problem}")

    def point_from_home(self, agent: Status | None) -> None:
        """For a run away from a home store that its container cannot reach. Links need no ``agent`` yet."""
        settings = self.job.settings
        if settings.home_store != settings.store and "://" not in settings.home_store:
            status = agent or self.status(self.job.host, time.time())
            self._from_the_store(lambda: self._point(status, listed=agent is not None))

    def _info(self, cloud_job: dict[str, Any] | None = None) -> Info:
        job = self.job
        environment = {"command": list(job.command), "image": job.settings.image}
        info = Info(job.config, environment, job.settings.profile, task_url=job.task_url)
        return dataclasses.replace(info, cloud_job=cloud_job, queued_at=job.queued_at)

    def _with_changes(self, verdict: Verdict, status: Status, agent: Status | None) -> Verdict:
        def look_back() -> Verdict:
            info = self._source.info(agent) if agent else self._info()
            return with_changes(verdict, find_last_good(self.job.settings.store, status, info), info)

        with contextlib.suppress(Exception):  # the run's end matters more
            return at_most(_SECONDS_FOR_A_BASELINE, look_back) if self._store_answers else verdict
        return verdict

    def _verdict(self, status: Status, outcome: Outcome, account: Account, had_agent: bool) -> Verdict:
        rules, told = load_rules(self.job.settings.failure_rules), "\n".join(account.troubles)

        def judge(source: RunFiles | None, log: Lines) -> Verdict:
            return verdict_from_outside(source, status, outcome, log, told, rules, self._masker)

        # An agent knew its container's own secrets and we do not, so only its log may be quoted.
        stored = self._from_the_store(lambda: judge(self._source, ())) if had_agent else None
        return stored or judge(None, account.log)

    def _write(self, status: Status, info: Info, entries: list[LogEntry]) -> None:
        run, files = self._source.layout, self._source.files
        files.write(run.info(status.writer), encode(info))
        if entries:
            files.write(run.chunk(status.writer, 0), encode_chunk(Chunk(log=entries)))
        files.write(run.status(status.writer), encode(status))
        self._point(status, listed=True)
        self._written.append(status)

    def _point(self, status: Status, listed: bool) -> None:
        settings, run = self.job.settings, self._source.layout
        home, pointer = (
            Files(settings.home_store),
            encode(Pointer(status.run_id, status.attempt, settings.store, status.started_at)),
        )
        if settings.home_store != settings.store:
            home.write(f"{run.locations}/{status.writer}.json", pointer)
        if not listed:
            return
        if status.task:
            home.write(f"{layout.pipeline_run(status.task)}/{status.writer}.json", pointer)
        home.write(layout.task_entry(status), b"")
        home.write(layout.pointer(status.writer, status.started_at), pointer)
        home.write(layout.late_pointer(status.writer, time.time()), pointer)

    def _from_the_store(self, work: Callable[[], Result]) -> Result | None:
        """After one failure it is left alone: a status written blind could speak over a living agent."""
        try:
            return at_most(self.job.seconds_for_exit(), work) if self._store_answers else None
        except Exception as error:
            self._store_answers = False
            self._say(f"warning: the run's state is not stored: {describe_error(error)}")
            return None
