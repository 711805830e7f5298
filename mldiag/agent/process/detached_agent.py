"""Ends a run, and starts a detached agent if there is more to do than the job's exit may wait for.

That is so when the job has left processes running, or when the store is working through a backlog.
``successor_process`` is that agent.
"""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mldiag.agent.process.background_processes import Leftovers
from mldiag.agent.process.channel import Channel, agent_command, agent_environment
from mldiag.agent.process.exit_report import ExitReport
from mldiag.agent.spool import Spool, _roots
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome, describe_outcome
from mldiag.probe.recording.spool import JOB_FILE
from mldiag.settings import Settings

if TYPE_CHECKING:
    from mldiag.agent.agent import Agent

_DELIVERY_LOCK = "delivery.lock"


@dataclass
class Succession:
    """``later`` and ``streams`` are the relay's. In a container that ends with the job, nothing can go on."""

    spool: Spool
    masker: Masker
    say: Callable[[str], None]
    later: int | None
    streams: Sequence[str]
    container_ends: bool = False
    _successor: Channel | None = None

    def end_run(
        self, agent: Agent, outcome: Outcome, left: Leftovers, hurried: Callable[[], bool] = lambda: False
    ) -> ExitReport:
        """The successor begins once this process has gone, so that the spool never has two agents."""
        try:
            return self._end_run(agent, outcome, left, hurried)
        finally:
            self._pass_on_secrets(agent)

    def _end_run(
        self, agent: Agent, outcome: Outcome, left: Leftovers, hurried: Callable[[], bool]
    ) -> ExitReport:
        left.wait_for_teardown()
        if self.container_ends:
            if left.is_recording:
                agent.warn("leftovers", "a process that still records ends with the container; wait for it")
            return agent.finish(outcome, hurried)
        is_open = left.may_be_training and agent.examiner.revised(outcome).state not in UNSUCCESSFUL
        if left.alive and self._start(agent, left, outcome):
            if not is_open:
                return agent.finish(outcome, hurried, keep_spool=True)
            pids = ", ".join(str(each.pid) for each in left.alive.values() if not each.is_worker)
            told = f"the command {describe_outcome(outcome)}; the run follows what it left running ({pids})"
            agent.event("background", told)
            self.say(told)
            return agent.pause()
        return agent.finish(outcome, hurried, deliver_later=lambda: self._start(agent, left, outcome))

    def _start(self, agent: Agent, left: Leftovers, outcome: Outcome) -> bool:
        """The successor keeps the run open, unless it finds its end in the spool."""
        spool, found = self.spool, list(left.alive.values())
        held = [spool.lock, spool.secrets_pipe, self.later, *(each.pidfd for each in found)]
        try:
            if not found:
                held.append(lock := os.open(spool.path / _DELIVERY_LOCK, os.O_RDWR | os.O_CREAT, 0o600))
                with contextlib.suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX)
            theirs, ours = os.pipe()  # ours stays open: its end tells the successor that we have gone
            subprocess.Popen(
                agent_command("mldiag.agent.process.detached_agent_process", str(spool.path)),
                stdin=theirs,
                stdout=subprocess.DEVNULL,  # whoever reads the job's output must not wait for it
                stderr=subprocess.DEVNULL,
                env=agent_environment(),
                pass_fds=[descriptor for descriptor in held if descriptor is not None],
                start_new_session=True,
            )
        except OSError:
            return False
        os.close(theirs)
        self._successor = Channel(ours, ours)
        self._successor.send(
            {
                "held": [spool.lock, spool.secrets_pipe],
                "later": self.later,
                "streams": list(self.streams),
                "secrets": self.masker.values,
                "webhook": agent.examiner.watch.webhook.url,
                "outcome": dataclasses.asdict(outcome),
                "ended_at": time.time(),
                "since": left.since,
                "owner": left.owner,
                "leftovers": [dataclasses.asdict(each) for each in found],
            }
        )
        return True

    def _pass_on_secrets(self, agent: Agent) -> None:
        """Those that the job has told of meanwhile. Later ones wait in the spool's pipe for the successor."""
        if self._successor:
            if self.spool.secrets_pipe is not None:
                with open(os.devnull) as nothing:
                    os.dup2(nothing.fileno(), self.spool.secrets_pipe)
            for listen in agent.secret_sources:
                listen()
            self._successor.send({"secrets": self.masker.values})


def await_deliveries(settings: Settings) -> Iterator[tuple[Path, str, str]]:
    """Waits for the successors that only deliver. Gives the spool, run id and store of each that did."""
    for path in [path for root in _roots(settings) for path in sorted(root.glob(f"*/{_DELIVERY_LOCK}"))]:
        with contextlib.suppress(OSError, ValueError, KeyError), path.open() as lock:
            job = json.loads((path.parent / JOB_FILE).read_bytes())
            fcntl.flock(lock, fcntl.LOCK_SH)
            if not (path.parent / JOB_FILE).exists():
                yield path.parent, job["run_id"], job["settings"]["store"]
