"""The sidecar itself: an agent for a process that is not its child."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import threading
from pathlib import Path
from typing import Any

import psutil

from mldiag.agent.agent import Agent
from mldiag.agent.process.background_processes import Leftovers
from mldiag.agent.process.channel import Channel
from mldiag.agent.process.detached_agent import Succession
from mldiag.agent.spool import Spool
from mldiag.agent.system.host import is_alive
from mldiag.model.secrets import Masker
from mldiag.model.states import VANISHED, Outcome
from mldiag.probe.safety import say


def main(arguments: list[str]) -> None:
    path, pid, streams, *descriptors = arguments
    incoming, outgoing, *held = map(int, descriptors)
    copy, later = (held.pop(0), held.pop(0)) if streams else (None, None)
    job_process = None
    with contextlib.suppress(psutil.Error):
        job_process = psutil.Process(int(pid))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # we end when the job has
    spool, channel, masker = Spool(Path(path), *held), Channel(incoming, outgoing), Masker()
    masker.learn_environment(os.environ)
    unheard = _first_messages(channel)
    masker.add(secret for message in unheard for secret in message.get("secrets", ()))
    outcomes: list[Outcome] = []
    warnings: list[str] = []

    def listen() -> None:
        with listening:
            messages = [*unheard, *channel.receive()]
            unheard.clear()
            for message in messages:
                masker.add(message.get("secrets", ()))
                if "webhook" in message:
                    agent.examiner.watch.webhook.url = message["webhook"]
                if "warning" in message:
                    warnings.append(message["warning"])
                if "stop_requested" in message:
                    stop_requested.set()
                if "outcome" in message:
                    outcomes.append(Outcome(**message["outcome"]))

    listening, stop_requested = threading.Lock(), threading.Event()
    agent = Agent(spool.job(), spool, masker, say, int(pid), os.environ)
    agent.secret_sources.append(listen)
    agent.start(copy, streams.split(","))
    while not outcomes:
        alive = is_alive(job_process)
        listen()
        while warnings:
            agent.warn("start", warnings.pop())
        if not outcomes and not alive:
            outcomes.append(_outcome_of_death(spool, agent, stop_requested.is_set()))
        elif not outcomes:
            channel.wait(0.2)
    left = Leftovers(spool.path, since=psutil.Process().create_time(), owner=int(pid))
    succession = Succession(spool, masker, say, later, streams.split(","), container_ends=int(pid) == 1)
    summary = succession.end_run(agent, outcomes[0], left)
    if is_alive(job_process):
        channel.send({"summary": dataclasses.asdict(summary)})
    else:  # its standard error is ours too
        say(*summary.lines())
    os._exit(0)


def _first_messages(channel: Channel) -> list[dict[str, Any]]:
    """Waits for the job's secrets, since an agent reads what the job has recorded as soon as it is made."""
    while not (messages := channel.receive()) and not channel.closed:
        channel.wait(1)
    return messages


def _outcome_of_death(spool: Spool, agent: Agent, stop_requested: bool) -> Outcome:
    stack = b""
    with contextlib.suppress(OSError):
        stack = spool.terminated.read_bytes()
    if stack:
        agent.log.add("log", b"Terminated by SIGTERM. " + stack)
    return (
        Outcome("cancelled", signal="SIGTERM")
        if stack or stop_requested
        else Outcome("failed", error=VANISHED)
    )
