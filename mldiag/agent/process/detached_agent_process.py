"""The program of the detached agent, which continues a run after the job's exit."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any

from mldiag.agent.agent import Agent
from mldiag.agent.process.background_processes import BackgroundProcess, BackgroundProcesses
from mldiag.agent.process.relay_process import FOLLOW_FILES
from mldiag.agent.ship.ship_loop import ProvisionalEnd
from mldiag.agent.spool import Spool
from mldiag.job import Job
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome
from mldiag.store.formats.records import Status, decode

_TICK = 0.25
_SECONDS_TO_WATCH_A_DAEMON = 3600.0  # in case it starts a trainer, or is one that has yet to record
_SECONDS_TO_DELIVER = 3600.0


class ResumedAgent(Agent):
    """An agent that continues a run from its spool, and can end it provisionally and reopen it."""

    def __init__(self, job: Job, spool: Spool, masker: Masker, pid: int, webhook_url: str | None) -> None:
        self._progress_at_first = _progress(decode(Status, spool.status.read_bytes()))
        super().__init__(job, spool, masker, lambda _: None, pid, os.environ, webhook_url, resume=True)

    @property
    def end(self) -> ProvisionalEnd | None:
        return self._shipping.end

    def failure_among(self, background: BackgroundProcesses) -> Outcome | None:
        """Collects the newest rows, and returns the outcome of a background trainer that failed."""
        self._attempt(self._seal)
        status = self._shipment.status
        recorded_after_exit = _progress(status) != self._progress_at_first
        return background.failure(
            has_values=bool(status.last_metrics), recorded_after_exit=recorded_after_exit
        )

    def end_for_now(self, outcome: Outcome, at: float) -> None:
        """Stores the run as ended at ``at``, while collection continues in case a trainer appears."""
        state = self._state
        self._attempt(self._monitor.add_crashes)
        with state.lock:
            outcome = self._stopper.revise(outcome)
            self._monitor.conclude(outcome)
            state.end(outcome)
            state.status.ended_at = at
            self._shipping.take_end(state.status)
        self._seal_now.set()

    def reopen(self) -> None:
        self._shipping.end = None
        self._seal_now.set()


def _progress(status: Status) -> tuple[int | None, str]:
    return status.step, repr(status.last_metrics)  # as text, because NaN is unequal to itself


def main(arguments: list[str]) -> None:
    handoff: dict[str, Any] = {}
    for line in sys.stdin.buffer:  # the input ends when the first agent has exited
        handoff |= json.loads(line)
    spool, masker = Spool(Path(arguments[0]), *handoff["held"]), Masker()
    masker.learn_environment(os.environ)
    masker.add(handoff["secrets"])
    background = BackgroundProcesses(spool.path, handoff["since"], handoff["owner"])
    background.adopt(BackgroundProcess(**each) for each in handoff["processes"])
    background.worked_at = handoff["ended_at"]
    found = background.alive.values()
    trainer = min(found, key=lambda each: (not each.has_recorded, each.started_at), default=None)
    pid = trainer.pid if trainer else os.getpid()
    job = spool.job()
    settings = dataclasses.replace(job.settings, exit_wait=_SECONDS_TO_DELIVER)
    job = dataclasses.replace(job, settings=settings, times_out_at=None)
    agent = ResumedAgent(job, spool, masker, pid, handoff["webhook"])
    if trainer:
        spool.note_job_process(pid)
    relay = None if handoff["later"] is None else socket.socket(fileno=handoff["later"])
    agent.start(os.dup(relay.fileno()) if relay else None, handoff["streams"])
    outcome = agent.end.outcome if agent.end else Outcome(**handoff["outcome"])
    outcome = _follow(agent, background, relay, outcome)
    if relay:
        with contextlib.suppress(OSError):
            relay.shutdown(socket.SHUT_WR)  # the relay sends what it still has, and ends the copy
    if spool.rows.exists():
        agent.finish(outcome)
    os._exit(0)


def _follow(
    agent: ResumedAgent, background: BackgroundProcesses, relay: socket.socket | None, outcome: Outcome
) -> Outcome:
    """Keeps the run open while a trainer is working, and returns its outcome. A failure is final."""
    active_at, follows_files = time.monotonic(), False
    while background.alive and time.monotonic() - active_at < _SECONDS_TO_WATCH_A_DAEMON:
        if relay and not follows_files and (agent.end is None or background.is_recording):
            follows_files = True
            with contextlib.suppress(OSError):
                relay.send(FOLLOW_FILES)
        time.sleep(_TICK)
        background.scan()
        if background.is_recording or agent.end is None:
            active_at = time.monotonic()
        if agent.end:
            background.forget_ended()
            if background.is_recording and agent.end.outcome.state not in UNSUCCESSFUL:
                agent.reopen()
        elif not background.may_be_training:
            outcome = agent.failure_among(background) or outcome
            if background.alive:
                agent.end_for_now(outcome, background.worked_at)  # a daemon's time is not the job's
    return outcome
