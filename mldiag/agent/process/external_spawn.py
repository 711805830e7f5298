"""Supervision of a command that somebody else's code spawns, such as an operator's subprocess hook.

That code passes no descriptors, and may take the last line of output for a result. So the job's
description goes in, and all of our messages come out, through a pair of named pipes.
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

_START_SECONDS = 86400.0  # giving up would cost the job, so each side waits for as long as the other is there


class ExternalSpawn:
    """Run ``command`` in ``environment``, the worker's and not the job's, then ``close``."""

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
        opening = {"job": dataclasses.asdict(job), "environment": dict(environment), "secrets": list(secrets)}
        self._thread = threading.Thread(target=self._converse, args=(opening,), daemon=True)
        self._thread.start()

    def blame(self, error: str) -> None:
        """The job is about to be stopped, and that is a failure: a timeout, for one."""
        self._channel.send({"error": error}, seconds=1.0)

    def close(self, seconds: float = 0.0) -> None:
        """Waits that long for the summary."""
        deadline = time.monotonic() + seconds
        while self.summary is None and time.monotonic() < deadline:
            time.sleep(0.05)
        self._closing.set()
        self._thread.join(1.0)
        if not self._thread.is_alive():
            self._channel.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _converse(self, opening: dict[str, Any]) -> None:
        self._channel.send(opening, _START_SECONDS)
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
            raise SystemExit("mldiag: the task's process never described the job")
        channel.wait(1.0)
        messages += channel.receive()
    opening = messages[0]

    def revise(outcome: Outcome) -> Outcome:
        errors = [message["error"] for message in [*messages[1:], *channel.receive()]]
        return dataclasses.replace(outcome, state="failed", error=errors[0]) if errors else outcome

    ending = supervise(
        Job.from_json(opening["job"]),
        environment=opening["environment"],
        secrets=opening["secrets"],
        say=lambda text: channel.send({"text": text}, seconds=1.0),
        revise=revise,
    )
    if ending.summary:
        channel.send({"summary": dataclasses.asdict(ending.summary)}, seconds=2.0)
    exit_like(ending.returncode)
