"""Builds the agent's parts and connects them. A new part is added here, and its thread in ``Agent.start``."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mldiag.agent.collect.collector import Collector
from mldiag.agent.collect.environment import describe_job
from mldiag.agent.collect.job_log import JobLog
from mldiag.agent.collect.secret_listener import SecretListener
from mldiag.agent.health.checks import HealthChecks
from mldiag.agent.health.failure_analyzer import FailureAnalyzer
from mldiag.agent.health.monitor import Monitor
from mldiag.agent.health.other_hosts import OtherHosts
from mldiag.agent.health.stacks import StackCollector
from mldiag.agent.health.stopping import JobStopper
from mldiag.agent.health.webhook import Webhook
from mldiag.agent.run_state import RunState
from mldiag.agent.ship.capture_requests import RequestForwarder
from mldiag.agent.ship.outbox import Outbox
from mldiag.agent.ship.ship_loop import ResumedShipLoop, ShipLoop
from mldiag.agent.ship.shipper import Shipper, stale_after
from mldiag.agent.spool import Spool
from mldiag.agent.system.host import process_tree
from mldiag.agent.system.sampler import Sampler
from mldiag.analysis.diagnosis.series import HostMeasurements
from mldiag.job import Job
from mldiag.model.secrets import Masker
from mldiag.store.formats.records import Info, Status, decode


@dataclass(frozen=True)
class AgentParts:
    """The parts that ``Agent`` runs. No part is given this object."""

    seal_now: threading.Event  # set by a part whose data should not wait for the next interval
    state: RunState
    secrets: SecretListener
    log: JobLog
    sampler: Sampler
    requests: RequestForwarder
    webhook: Webhook
    stopper: JobStopper
    checks: HealthChecks
    monitor: Monitor
    outbox: Outbox
    collector: Collector
    shipping: ShipLoop


def build_parts(
    job: Job,
    spool: Spool,
    masker: Masker,
    say: Callable[[str], None],
    pid: int,
    variables: Mapping[str, str],
    webhook_url: str | None,
    resume: bool,
) -> AgentParts:
    """Builds the parts without starting any thread. ``Agent`` documents the parameters."""
    settings, seal_now = job.settings, threading.Event()
    if resume:
        status, info = decode(Status, spool.status.read_bytes()), decode(Info, spool.info.read_bytes())
    else:
        status, info = first_status(job, spool), first_info(job, variables)
    state = RunState(status, info, spool.path, masker, say, seal_now.set)

    secrets = SecretListener(spool.secrets_pipe, masker)
    analyzer = FailureAnalyzer(settings, masker)
    log = JobLog(masker, settings.log_limit, seal_now.set, analyzer.add_lines, analyzer.evidence)
    sampler = Sampler(pid, settings.sample_interval, seal_now.set, str(spool.path))
    requests = RequestForwarder(job, spool, state.add_unanswered_capture, seal_now.set)

    series, stacks, hosts = HostMeasurements(), StackCollector(spool.path), OtherHosts(job, spool.writer)
    webhook = Webhook(job, webhook_url, hosts.claim, functools.partial(state.warn, "webhook"))
    stopper = JobStopper(state, spool.stopping, functools.partial(process_tree, pid))
    checks = HealthChecks(settings, state, series, stacks, hosts, webhook, stopper, lambda: log.output_at)
    monitor = Monitor(settings.store, state, log, series, stacks, checks, analyzer)

    outbox = Outbox(spool.outbox)
    new_shipper = functools.partial(Shipper, settings, spool, outbox, job.run_id, masker)
    shipping = (ResumedShipLoop if resume else ShipLoop)(settings, spool.path, new_shipper, state.warn)
    shipping.take_end(status)
    collector = Collector(spool, outbox, state, masker, monitor)
    watchers = secrets, log, sampler, requests, webhook, stopper, checks, monitor
    return AgentParts(seal_now, state, *watchers, outbox, collector, shipping)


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
