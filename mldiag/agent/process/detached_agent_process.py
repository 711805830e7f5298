"""The detached agent that goes on with a run after the job's exit. ``successor`` starts it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mldiag.agent.agent import Agent
from mldiag.agent.process.background_processes import Leftover, Leftovers
from mldiag.agent.process.relay_process import FOLLOW_FILES
from mldiag.agent.ship.shipper import Shipment
from mldiag.agent.spool import Spool
from mldiag.job import Job
from mldiag.model.causes import Verdict
from mldiag.model.errors import StoreError
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome, describe_outcome
from mldiag.store.formats.records import Event, Info, Status, decode

_TICK = 0.25
_SECONDS_BESIDE_A_DAEMON = 3600.0  # in case it starts a trainer, or is one that has yet to record
_SECONDS_TO_DELIVER = 3600.0


@dataclass(frozen=True)
class End:
    outcome: Outcome
    at: float
    verdict: Verdict | None


class ResumedAgent(Agent):
    """Goes on from the spool. While ``end`` is set the run shows as ended, and still takes what comes."""

    def __init__(self, job: Job, spool: Spool, masker: Masker, pid: int) -> None:
        self.end: End | None = None
        self._last_stored: tuple[End | None, int, bytes | None] | None = None
        super().__init__(job, spool, masker, lambda _: None, pid, os.environ)

    @property
    def has_values(self) -> bool:
        return bool(self._shipment.status.last_metrics)

    @property
    def has_new_values(self) -> bool:
        return _progress(self._shipment.status) != self._progress_at_first

    def catch_up(self) -> None:
        self._attempt(self._seal)

    def end_for_now(self, outcome: Outcome, at: float) -> None:
        self._attempt(self.examiner.add_crashes)
        with self._lock:
            outcome = self.examiner.revised(outcome)
            self.examiner.conclude(outcome)
            self._ledger.end(outcome)
            self._ledger.status.ended_at = at
            self._take_end(self._ledger.status)
        self._seal_now.set()

    def reopen(self) -> None:
        self.end = None
        self._seal_now.set()

    def _first_records(self) -> tuple[Status, Info]:
        status = decode(Status, self._spool.status.read_bytes())
        self._take_end(status)
        self._progress_at_first = _progress(status)
        return status, decode(Info, self._spool.info.read_bytes())

    def _take_end(self, status: Status) -> None:
        if status.outcome and status.ended_at:
            self.end = End(status.outcome, status.ended_at, status.verdict)
            status.outcome = status.ended_at = status.verdict = None
            status.events = [event for event in status.events if event.kind != "ended"]

    def _seal(self, outcome: Outcome | None = None, last: bool = False) -> None:
        if self.end:
            self._sampler.take()  # a daemon's use of the machine is not the job's
        super()._seal(outcome, last)

    def _beat(self) -> None:
        if self.end is None:
            super()._beat()

    def _store(self, shipment: Shipment) -> None:
        end, status, before = self.end, shipment.status, self._last_stored
        content = (end, status.chunk_count, shipment.log_tail)
        if end:
            if content == before and status.outcome is None:
                return
            ended = Event("ended", end.at, describe_outcome(end.outcome))
            events = [*(event for event in status.events if event.kind != "ended"), ended]
            status = dataclasses.replace(
                status, outcome=end.outcome, ended_at=end.at, verdict=end.verdict, events=events
            )
        if before and before[0]:  # a shipper that has stored an end has closed down
            self._shipper = self._new_shipper()
        super()._store(dataclasses.replace(shipment, status=status))
        self._last_stored = content
        if before is None or before[0] != end or shipment.status.outcome:
            with contextlib.suppress(StoreError):
                self._shipper.point_again(status)


def _progress(status: Status) -> tuple[int | None, str]:
    return status.step, repr(status.last_metrics)  # as text, because NaN is unequal to itself


def main(arguments: list[str]) -> None:
    told: dict[str, Any] = {}
    for line in sys.stdin.buffer:  # to its end, which comes when the first agent has gone
        told |= json.loads(line)
    spool, masker = Spool(Path(arguments[0]), *told["held"]), Masker()
    masker.learn_environment(os.environ)
    masker.add(told["secrets"])
    left = Leftovers(spool.path, told["since"], told["owner"])
    left.adopt(Leftover(**each) for each in told["leftovers"])
    left.worked_at = told["ended_at"]
    chief = min(left.alive.values(), key=lambda each: (not each.has_recorded, each.started_at), default=None)
    pid = chief.pid if chief else os.getpid()
    job = spool.job()
    settings = dataclasses.replace(job.settings, exit_wait=_SECONDS_TO_DELIVER)
    agent = ResumedAgent(dataclasses.replace(job, settings=settings, times_out_at=None), spool, masker, pid)
    agent.examiner.watch.webhook.url = told["webhook"]
    if chief:
        spool.note_job_process(pid)
    with contextlib.ExitStack() as stack:
        relay = None if told["later"] is None else stack.enter_context(socket.socket(fileno=told["later"]))
        agent.start(os.dup(relay.fileno()) if relay else None, told["streams"])
        outcome = _follow(agent, left, relay, agent.end.outcome if agent.end else Outcome(**told["outcome"]))
        if relay:
            with contextlib.suppress(OSError):
                relay.shutdown(socket.SHUT_WR)  # it sends what it still has, and ends the copy
        if spool.rows.exists():
            agent.finish(outcome)
    os._exit(0)


def _follow(agent: ResumedAgent, left: Leftovers, relay: socket.socket | None, outcome: Outcome) -> Outcome:
    """Keeps the run open while a trainer is at work. A failure stands, whatever is recorded after it."""
    active_at, follows_files = time.monotonic(), False
    while left.alive and time.monotonic() - active_at < _SECONDS_BESIDE_A_DAEMON:
        if relay and not follows_files and (agent.end is None or left.is_recording):
            follows_files = True
            with contextlib.suppress(OSError):
                relay.send(FOLLOW_FILES)
        time.sleep(_TICK)
        left.look()
        if left.is_recording or agent.end is None:
            active_at = time.monotonic()
        if agent.end:
            left.forget_ended()
            if left.is_recording and agent.end.outcome.state not in UNSUCCESSFUL:
                agent.reopen()
        elif not left.may_be_training:
            agent.catch_up()
            failure = left.failure(has_values=agent.has_values, went_on=agent.has_new_values)
            outcome = failure or outcome
            if left.alive:
                agent.end_for_now(outcome, left.worked_at)  # the wait for a daemon is not the job's time
    return outcome
