"""The agent's threads, from the job's start to a bounded wait for the store."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import logging
import os
import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import psutil

from mldiag.agent.child_runs.log_summary import describe_children
from mldiag.agent.collect.collector import Collector
from mldiag.agent.collect.environment import describe_git, describe_job, find_python
from mldiag.agent.collect.job_log import JobLog
from mldiag.agent.collect.secret_listener import SecretListener
from mldiag.agent.health.failure_analyzer import FailureAnalyzer
from mldiag.agent.health.monitor import Monitor, Surroundings
from mldiag.agent.process.exit_report import ExitReport
from mldiag.agent.run_state import RunState
from mldiag.agent.ship.capture_requests import RequestCarrier
from mldiag.agent.ship.outbox import Outbox
from mldiag.agent.ship.shipper import Shipment, stale_after
from mldiag.agent.ship.status_shipper import StatusShipper
from mldiag.agent.spool import Spool
from mldiag.agent.system.sampler import Sampler
from mldiag.job import Job
from mldiag.model.captures import Capture
from mldiag.model.errors import MLDiagError
from mldiag.model.schedule import Ranks
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome, describe_error
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Info, Status

if TYPE_CHECKING:
    from mldiag.agent.ship.live_publisher import LivePublisher

_FINAL_TRIES = 3
_LONGEST_PAUSE = 3.0
_FAILURES_BEFORE_WARNING = 2
_SECONDS_WHEN_HURRIED = 2.0
_SECONDS_FOR_ALERTS = 5.0
_SECONDS_FOR_A_BASELINE = 2.0
_SECONDS_FOR_A_STATUS = 2.0


def first_status(job: Job, spool: Spool) -> Status:
    started_at = spool.created_at
    return Status(
        writer=spool.writer,
        run_id=job.run_id,
        name=job.name,
        attempt=job.attempt,
        host=job.host,
        started_at=started_at,
        heartbeat_at=started_at,
        stale_after=stale_after(job.settings),
        task=job.task,
        try_number=job.try_number,
    )


def first_info(job: Job, variables: Mapping[str, str]) -> Info:
    settings = job.settings
    summary_dir = settings.summary_dir and os.path.abspath(os.path.expanduser(settings.summary_dir))
    return Info(
        job.config,
        describe_job(job, variables),
        settings.profile,
        settings.profile_ranks,
        summary_dir,
        settings.profile_options,
        job.task_url,
        settings.stop_on,
        queued_at=job.queued_at,
        peak_tflops=settings.peak_tflops,
    )


class Agent:
    """Watches process ``pid``, whose environment is ``variables``. ``job`` is already masked."""

    def __init__(
        self,
        job: Job,
        spool: Spool,
        masker: Masker,
        say: Callable[[str], None],
        pid: int,
        variables: Mapping[str, str],
    ) -> None:
        self._job, self._spool, self._variables = job, spool, variables
        self._lock = threading.RLock()  # guards the ledger and the collector
        self._seal_now, self._ship_now = threading.Event(), threading.Event()
        self._shipping_over, self._described = threading.Event(), threading.Event()
        self._delivered = False
        self._stored: Shipment | None = None
        self._store_problem: str | None = None
        self._events: collections.deque[tuple[str, str, float]] = collections.deque()
        self._ledger = RunState(*self._first_records(), spool.path, masker, say)
        self._ledger.event("started", f"started on {job.host}", spool.created_at)
        for warning in job.warnings:
            self._ledger.event("warning", warning, spool.created_at)
        self._outbox = Outbox(spool.outbox)
        self._new_shipper = functools.partial(
            StatusShipper, job.settings, spool, self._outbox, job.run_id, masker
        )
        self._shipper = self._new_shipper()
        self._sampler = Sampler(pid, job.settings.sample_interval, self._seal_now.set, str(spool.path))
        self._requests = RequestCarrier(job, spool, self._add_capture, self._seal_now.set)
        self._pointing: threading.Thread | None = None
        self._herald: LivePublisher | None = None
        inquest = FailureAnalyzer(job.settings, masker)
        self.log = JobLog(masker, job.settings.log_limit, self._seal_now.set, inquest.hear, inquest.evidence)
        surroundings = Surroundings(self._ledger, self._lock, self.log, masker, say, self._seal_now.set)
        self.examiner = Monitor(job, spool, inquest, self._sampler.machine.processes, surroundings)
        self._collector = Collector(spool, self._outbox, self._ledger, self.examiner)
        self.secret_sources: list[Callable[[], None]] = []  # each tells the masker what it has heard
        masker.refresh = self._learn_secrets
        if spool.secrets_pipe is not None:
            listener = SecretListener(spool.secrets_pipe, masker)
            self.secret_sources.append(listener.catch_up)
            self._thread(listener.listen)
        self._shipment: Shipment = self._collector.seal([], [], None, None)

    def start(self, copy: int | None, streams: Sequence[str]) -> None:
        """``copy`` and ``streams`` are the relay's, if there is one."""
        # Drivers log requests that they then retry, and our standard error is the job's.
        logging.getLogger().addHandler(logging.NullHandler())
        if copy is None:
            self.log.complete.set()
        else:
            self._thread(lambda: self.log.follow(copy, streams))
        self._ship_now.set()
        sampler = self._sampler
        for work in (
            self._ship,
            self._collect,
            self._keep_heartbeat,
            self._describe,
            sampler.watch_machine,
            sampler.watch_accelerators,
            self._requests.watch_store,
            self._requests.watch_spool,
            self.examiner.watch.run,
            self.examiner.watch.compare_ranks,
        ):
            self._thread(work)
        if self._job.settings.publish_to:
            self._attempt(self._start_publishing)
        if self._job.settings.home_store != self._job.settings.store:
            self._pointing = self._thread(self._point_from_home)

    def event(self, kind: str, message: str) -> None:
        """Takes no lock, because its caller has signals to forward."""
        self._events.append((kind, message, time.time()))

    def warn(self, about: str, text: str) -> None:
        with self._lock:
            self._ledger.warn(about, text)

    def pause(self) -> ExitReport:
        """Leaves the run open, with all that is known of it in the spool, for a successor."""
        self.log.complete.wait(2.0)
        self._described.wait(2.0)
        self._seal(last=True)
        deadline = time.monotonic() + min(_SECONDS_FOR_A_STATUS, self._job.seconds_for_exit())
        while self._stored is None and not self._store_problem and time.monotonic() < deadline:
            time.sleep(0.02)  # so that the run can be opened as soon as the command has returned
        folder = Files(self._job.settings.store).address(RunLayout.of(self._job.run_id).tensorboard)
        status = dataclasses.replace(self._shipment.status, outcome=Outcome("running"))
        return ExitReport.of(status, self._spool.path, folder, False)

    def finish(
        self,
        outcome: Outcome,
        hurried: Callable[[], bool] = lambda: False,
        keep_spool: bool = False,
        deliver_later: Callable[[], bool] = lambda: False,
    ) -> ExitReport:
        """Returns within ``exit_wait`` seconds, or soon after ``hurried`` says so.

        ``keep_spool`` is for a successor that has been started. ``deliver_later`` tries to start one.
        """
        deadline = time.monotonic() + self._job.seconds_for_exit(outcome.state in UNSUCCESSFUL)
        self._sampler.stop()
        self.examiner.watch.stop()
        self._requests.stop()
        if not self.log.complete.wait(2.0):
            self.log.add("log", b"[mldiag: output that its reader had not yet taken is not stored]\n")
        self._described.wait(2.0)
        self._attempt(self.examiner.add_crashes)
        outcome = self.examiner.revised(outcome)
        if outcome.state == "failed" and not self._store_problem:
            self._attempt(self._seal)  # the script may have named the run
            self.examiner.look_back(min(_SECONDS_FOR_A_BASELINE, (deadline - time.monotonic()) / 4))
        self._seal(outcome)
        reserve = min(_SECONDS_FOR_A_STATUS, max(0.0, deadline - time.monotonic()) / 4)
        while not self._shipping_over.wait(0.05) and time.monotonic() < deadline - reserve:
            if hurried():
                self._shipper.wrap_up()
                deadline = min(deadline, time.monotonic() + _SECONDS_WHEN_HURRIED)
        self._shipper.wrap_up()
        if not self._shipping_over.is_set():
            self._store_end_first(deadline)
        self.examiner.watch.webhook.finish(
            0.0 if hurried() else min(_SECONDS_FOR_ALERTS, deadline - time.monotonic())
        )
        delivered = self._delivered
        if self._herald and delivered:
            self._herald.finish(deadline - time.monotonic(), hurried)
        if self._pointing:
            self._pointing.join(min(3.0, max(0.0, deadline - time.monotonic())))
        folder = Files(self._job.settings.store).address(RunLayout.of(self._job.run_id).tensorboard)
        summary = ExitReport.of(self._shipment.status, self._spool.path, folder, delivered)
        if not delivered:
            self._shipper.prepare_for_sync(self._shipment)
        summary.children.extend(describe_children(self._shipment.children))
        if delivered:
            if not keep_spool:
                self._spool.remove()
            if self._shipment.info.summary_dir and not self._shipper.summaries.pieces:
                self.warn("summaries", f"the job wrote no event files in {self._shipment.info.summary_dir}")
        elif self._shipper.has_interim_end and (keep_spool or deliver_later()):
            self.warn("store", "the rest of the run's data is still to come; `mldiag sync` waits for it")
        else:
            silent = f"The store {self._job.settings.store} did not take the run in time"
            self._warn_of_store(self._store_problem or silent)
        return summary

    def _first_records(self) -> tuple[Status, Info]:
        return first_status(self._job, self._spool), first_info(self._job, self._variables)

    def _store_end_first(self, deadline: float) -> None:
        """The exit cannot wait for the rest of the data, and without its end the run would turn lost."""
        if not self._store_problem:
            # A backlog may have used up the wait. Only an orchestrator's timeout leaves no more time.
            overtime = _SECONDS_FOR_A_STATUS if self._job.times_out_at is None else 0.5
            self._thread(self._beat).join(max(overtime, deadline - time.monotonic()))
        self._shipping_over.wait(max(0.0, deadline - time.monotonic()))

    def _keep_heartbeat(self) -> None:
        """One shipment can take longer than readers wait: TensorBoard's files for thousands of names do."""
        period = self._shipment.status.stale_after * 0.4
        while not self._shipping_over.wait(period / 4):
            since = max(self._shipper.status_stored_at, self._shipment.status.ended_at or 0.0)
            if time.time() - since > period and not (self._store_problem or self._shipper.has_interim_end):
                self._beat()

    def _beat(self) -> None:
        with contextlib.suppress(MLDiagError):  # the shipping thread reports the store's faults
            self._shipper.write_interim(self._shipment)

    def _add_capture(self, capture: Capture, ranks: Ranks) -> None:
        with self._lock:
            if self._ledger.status.outcome is None:
                self._ledger.sessions.add_unanswered(capture, ranks)
        self._seal_now.set()

    def _start_publishing(self) -> None:
        from mldiag.agent.ship.live_publisher import LivePublisher

        def link(title: str, url: str) -> None:
            with self._lock:
                self._ledger.status.links = {**self._ledger.status.links, title: url}

        self._herald = LivePublisher(self._job, self._spool.writer, self.warn, link)

    def _thread(self, work: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=self._attempt, args=(work,), daemon=True)
        thread.start()
        return thread

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            text = str(error) if isinstance(error, MLDiagError) else f"the agent met {describe_error(error)}"
            self.warn(type(error).__name__, text)

    def _collect(self) -> None:
        interval = self._job.settings.shipping_interval
        wait = min(interval, 1.0)  # a short job, or one that dies young, has something to show
        while self._shipment.status.outcome is None:
            self._seal_now.wait(wait)
            self._seal_now.clear()
            if self._outbox.has_room:
                self._attempt(self._seal)
            wait = interval * random.uniform(0.8, 1.0)  # hosts that start together should not write together

    def _seal(self, outcome: Outcome | None = None, last: bool = False) -> None:
        with self._lock:
            if self._shipment.status.outcome is None:
                if self._sampler.devices is not None:
                    self._ledger.info.environment["devices"] = self._sampler.devices
                while self._events:
                    self._ledger.event(*self._events.popleft())
                self._learn_secrets()
                self._ledger.sessions.close_abandoned()
                log, tail = self.log.take(self._learn_secrets, final=last or outcome is not None)
                self._shipment = self._collector.seal(self._sampler.take(), log, tail, outcome)
        self._ship_now.set()

    def _learn_secrets(self) -> None:
        for listen in self.secret_sources:
            listen()

    def _ship(self) -> None:
        failures = final_failures = 0
        may_recover = False  # then the last shipment is tried for as long as ``finish`` waits
        while not self._delivered and (final_failures < _FINAL_TRIES or may_recover):
            self._ship_now.wait(min(0.5 * final_failures, _LONGEST_PAUSE) or None)
            self._ship_now.clear()
            shipment = self._shipment
            final = shipment.status.outcome is not None
            try:
                self._store(shipment)
                failures, self._delivered, self._store_problem = 0, final, None
            except Exception as error:
                failures, final_failures = failures + 1, final_failures + final
                may_recover = self._shipper.may_recover_from(error)
                self._store_problem = str(error) if isinstance(error, MLDiagError) else describe_error(error)
                if not final and failures >= _FAILURES_BEFORE_WARNING:
                    self._warn_of_store(self._store_problem)
        self._shipping_over.set()

    def _store(self, shipment: Shipment) -> None:
        self._shipper.ship(shipment)
        self._stored = shipment
        if shipment.status.outcome and self._shipper.has_interim_end:
            with contextlib.suppress(MLDiagError):
                self._shipper.point_again(shipment.status)

    def _warn_of_store(self, problem: str) -> None:
        self.warn(
            "store", f"{problem}. The data waits in {self._spool.path}; `mldiag sync` delivers what is left."
        )

    def _point_from_home(self) -> None:
        try:
            self._shipper.point_from_home(self._shipment.status)
        except MLDiagError as error:
            if self._job.settings.console_url:
                self.warn("home store", f"the console will not find this run. {error}")

    def _describe(self) -> None:
        environment = self._ledger.info.environment
        try:
            git = describe_git(self._job)
            python = {} if environment["python"] else find_python([self._job.command], self._variables)
            with self._lock:
                environment.update({} if environment["python"] else python, git=git)
        finally:
            self._described.set()
        for pause in (0.2, 1, 3, 10, 30):  # a shell or a launcher starts its interpreter later
            if environment["python"] or self._shipping_over.wait(pause):
                return
            with contextlib.suppress(psutil.Error):
                python = find_python(
                    [p.cmdline() for p in self._sampler.machine.processes()], self._variables
                )
                with self._lock:
                    environment.update({} if environment["python"] else python)
