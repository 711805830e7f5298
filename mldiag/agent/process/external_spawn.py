"""Supervises a command that other code spawns, such as an Airflow operator's subprocess hook.

That code passes no descriptors, and may take the last line of output as a result. So the job's description
goes in, and mldiag's messages come out, through a pair of named pipes.
"""

from __future__ import annotations

import dataclasses
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mldiag.agent.process.channel import Channel, agent_command, agent_environment
from mldiag.agent.process.exit_report import ExitReport
from mldiag.agent.process.supervise import exit_like, supervise
from mldiag.job import Job
from mldiag.model.states import Outcome

_START_SECONDS = 86400.0  # giving up would lose the job, so each side waits while the other lives


class ExternalSpawn:
    """Prepares a supervised command. Spawn ``command`` with ``environment``, and then call ``close``.

    The attribute ``environment`` is for the agent. The job gets the one that is passed to the constructor.
    """

    def __init__(
        self, job: Job, environment: Mapping[str, str], secrets: Iterable[str], say: Callable[[str], None]
    ) -> None:
        self.summary: ExitReport | None = None
        self._say, self._closing = say, threading.Event()
        self._folder = tempfile.mkdtemp(prefix="mldiag-")
        for name in ("to-agent", "from-agent"):
            os.mkfifo(os.path.join(self._folder, name), 0o600)
        self._channel = _open(self._folder, "from-agent", "to-agent")
        self.command = agent_command(__name__, self._folder, *job.command)
        self.environment = agent_environment()
        request = {"job": dataclasses.asdict(job), "environment": dict(environment), "secrets": list(secrets)}
        self._thread = threading.Thread(target=self._exchange_messages, args=(request,), daemon=True)
        self._thread.start()

    def blame(self, error: str) -> None:
        """Makes the run fail with this error, such as a timeout. Call it before stopping the job."""
        self._channel.send({"error": error}, seconds=1.0)

    def close(self, seconds: float = 0.0) -> None:
        """Waits up to ``seconds`` for the exit report, and then removes the pipes."""
        deadline = time.monotonic() + seconds
        while self.summary is None and time.monotonic() < deadline:
            time.sleep(0.05)
        self._closing.set()
        self._thread.join(1.0)
        if not self._thread.is_alive():
            self._channel.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _exchange_messages(self, request: dict[str, Any]) -> None:
        self._channel.send(request, _START_SECONDS)
        closing = False
        while not closing:
            closing = self._closing.is_set()
            self._channel.wait(0 if closing else 0.1)
            for message in self._channel.receive():
                if "summary" in message:
                    self.summary = ExitReport.from_json(message["summary"])
                else:
                    self._say(message["text"])


def _open(folder: str, incoming: str, outgoing: str) -> Channel:
    # Read-write, so that opening does not wait for the other side and writing never breaks.
    return Channel(*(os.open(os.path.join(folder, name), os.O_RDWR) for name in (incoming, outgoing)))


def main(arguments: list[str]) -> None:
    channel = _open(arguments[0], "to-agent", "from-agent")
    shutil.rmtree(arguments[0], ignore_errors=True)
    messages: list[dict[str, Any]] = []
    deadline, parent = time.monotonic() + _START_SECONDS, os.getppid()
    while not messages:
        if time.monotonic() > deadline or os.getppid() != parent:
            raise SystemExit("mldiag: the task's process did not send the job's description")
        channel.wait(1.0)
        messages += channel.receive()
    request = messages[0]

    def revise(outcome: Outcome) -> Outcome:
        errors = [message["error"] for message in [*messages[1:], *channel.receive()]]
        return dataclasses.replace(outcome, state="failed", error=errors[0]) if errors else outcome

    job_exit = supervise(
        Job.from_json(request["job"]),
        environment=request["environment"],
        secrets=request["secrets"],
        say=lambda text: channel.send({"text": text}, seconds=1.0),
        revise=revise,
    )
    if job_exit.summary:
        channel.send({"summary": dataclasses.asdict(job_exit.summary)}, seconds=2.0)
    exit_like(job_exit.returncode)
