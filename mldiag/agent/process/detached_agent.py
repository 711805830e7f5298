"""Ends a run, and starts a detached agent if there is more to do than the job's exit can wait for.

That happens when the job has left processes running, or when the store is working through a backlog.
``detached_agent_process`` is that agent's program.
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

from mldiag.agent.process.background_processes import BackgroundProcesses
from mldiag.agent.process.channel import Channel, agent_command, agent_environment
from mldiag.agent.process.exit_report import ExitReport
from mldiag.agent.spool import Spool, spool_roots
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome, describe_outcome
from mldiag.probe.recording.spool import JOB_FILE
from mldiag.settings import Settings

if TYPE_CHECKING:
    from mldiag.agent.agent import Agent

_DELIVERY_LOCK = "delivery.lock"


@dataclass
class RunHandoff:
    """Ends a run, or hands it over to a detached agent.

    ``later`` and ``streams`` come from the ``Relay``. With ``container_ends``, no process outlives the job,
    so nothing is handed over.
    """

    spool: Spool
    masker: Masker
    say: Callable[[str], None]
    webhook_url: str | None
    later: int | None
    streams: Sequence[str]
    container_ends: bool = False
    _detached_agent: Channel | None = None

    def end_run(
        self,
        agent: Agent,
        outcome: Outcome,
        background: BackgroundProcesses,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> ExitReport:
        """Finishes or pauses ``agent``. A detached one waits for this process to exit before it begins."""
        try:
            return self._end_run(agent, outcome, background, interrupted)
        finally:
            self._pass_on_secrets()

    def _end_run(
        self, agent: Agent, outcome: Outcome, background: BackgroundProcesses, interrupted: Callable[[], bool]
    ) -> ExitReport:
        background.wait_for_teardown()
        if self.container_ends:
            if background.is_recording:
                agent.warn("background", "a process that still records ends with the container; wait for it")
            return agent.finish(outcome, interrupted)
        failed = agent.has_stopped_the_job or outcome.state in UNSUCCESSFUL
        is_open = background.may_be_training and not failed
        if background.alive and self._start(background, outcome):
            if not is_open:
                return agent.finish(outcome, interrupted, keep_spool=True)
            pids = ", ".join(str(each.pid) for each in background.alive.values() if not each.is_worker)
            ended = describe_outcome(outcome)
            message = f"the command {ended}; the run follows what it left running ({pids})"
            agent.event("background", message)
            self.say(message)
            return agent.pause()
        return agent.finish(outcome, interrupted, deliver_later=lambda: self._start(background, outcome))

    def _start(self, background: BackgroundProcesses, outcome: Outcome) -> bool:
        """Starts the detached agent. It keeps the run open unless the spool already holds the run's end."""
        spool, found = self.spool, list(background.alive.values())
        held = [spool.lock, spool.secrets_pipe, self.later, *(each.pidfd for each in found)]
        try:
            if not found:
                held.append(lock := os.open(spool.path / _DELIVERY_LOCK, os.O_RDWR | os.O_CREAT, 0o600))
                with contextlib.suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX)
            read_end, write_end = os.pipe()  # the detached agent begins when our exit closes this pipe
            subprocess.Popen(
                agent_command("mldiag.agent.process.detached_agent_process", str(spool.path)),
                stdin=read_end,
                stdout=subprocess.DEVNULL,  # a reader of the job's output must not wait for this process
                stderr=subprocess.DEVNULL,
                env=agent_environment(),
                pass_fds=[descriptor for descriptor in held if descriptor is not None],
                start_new_session=True,
            )
        except OSError:
            return False
        os.close(read_end)
        self._detached_agent = Channel(write_end, write_end)
        self._detached_agent.send(
            {
                "held": [spool.lock, spool.secrets_pipe],
                "later": self.later,
                "streams": list(self.streams),
                "secrets": self.masker.values,
                "webhook": self.webhook_url,
                "outcome": dataclasses.asdict(outcome),
                "ended_at": time.time(),
                "since": background.since,
                "owner": background.owner,
                "processes": [dataclasses.asdict(each) for each in found],
            }
        )
        return True

    def _pass_on_secrets(self) -> None:
        """Sends the secrets learned since the start. Later ones wait in the spool's named pipe."""
        if self._detached_agent:
            if self.spool.secrets_pipe is not None:
                with open(os.devnull) as nothing:
                    os.dup2(nothing.fileno(), self.spool.secrets_pipe)
            self.masker.refresh()
            self._detached_agent.send({"secrets": self.masker.values})


def await_deliveries(settings: Settings) -> Iterator[tuple[Path, str, str]]:
    """Waits for detached agents that only ship a backlog, and yields each one's spool, run and store."""
    for path in [path for root in spool_roots(settings) for path in sorted(root.glob(f"*/{_DELIVERY_LOCK}"))]:
        with contextlib.suppress(OSError, ValueError, KeyError), path.open() as lock:
            job = json.loads((path.parent / JOB_FILE).read_bytes())
            fcntl.flock(lock, fcntl.LOCK_SH)
            if not (path.parent / JOB_FILE).exists():
                yield path.parent, job["run_id"], job["settings"]["store"]
