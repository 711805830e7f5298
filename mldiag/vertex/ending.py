"""Stores what Vertex AI knows of a job beside what its agents have."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import re
import time
from collections.abc import Sequence
from typing import Any

from mldiag.analysis.diagnosis.stored import strongest
from mldiag.job import Job
from mldiag.model.concurrency import at_most
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome
from mldiag.remote.finalizer import Account, Ending, Finalizer
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Event, Status, encode
from mldiag.store.run_files import RunFiles
from mldiag.vertex.launcher import PRIMARY
from mldiag.vertex.service import LogLine
from mldiag.vertex.state import State

_LONGEST_SILENCE = 24 * 3600.0  # a dead worker's job goes on, and a retry takes it over
_BETWEEN_BEATS, _SECONDS_OF_A_BEAT = 3600.0, 30.0
_BLAMED = re.compile(r"\b(workerpool\d+)(-\d+)?")
_EXIT = re.compile(r"non-zero status of (\d+)")


def own_writer(job: Job | Status) -> str:
    """The same in whichever process follows the job."""
    return f"vertex-{hashlib.sha256(f'{job.run_id} {job.attempt}'.encode()).hexdigest()[:16]}"


def store_start(outsider: Finalizer, state: State, links: dict[str, str], masker: Masker) -> None:
    """The run shows while the job waits. The primary's agent will start later, and speak for that host."""
    agents = [status.started_at for status in outsider.writers() if status.writer != own_writer(outsider.job)]
    status = outsider.status(PRIMARY, min([state.created_at, *agents]) - 0.001)
    own = {
        "heartbeat_at": time.time(),
        "stale_after": _LONGEST_SILENCE,
        "events": _events(state),
        "links": links,
    }
    status = dataclasses.replace(status, writer=own_writer(outsider.job), **own)  # type: ignore[arg-type]
    outsider.write(status, cloud_job=_masked(state, masker))


def store_cancellation(store: str, run_id: str) -> None:
    """For whoever cancels a job and knows no more of it. Its agents, if it has any, store their own ends."""
    _change_open_status(store, run_id, outcome=Outcome("cancelled", signal="SIGTERM"), ended_at=time.time())


class Heartbeat:
    """Keeps the run of a job without an agent, such as one in a queue, from counting as lost."""

    def __init__(self, store: str, run_id: str) -> None:
        self._store, self._run_id, self._beaten_at = store, run_id, time.time()

    @property
    def is_due(self) -> bool:
        return time.time() - self._beaten_at >= _BETWEEN_BEATS

    def beat(self) -> None:
        self._beaten_at = now = time.time()
        with contextlib.suppress(Exception):  # many more come before the run is lost
            at_most(
                _SECONDS_OF_A_BEAT, lambda: _change_open_status(self._store, self._run_id, heartbeat_at=now)
            )


def _change_open_status(store: str, run_id: str, **changes: Any) -> None:
    source = RunFiles(Files(store), RunLayout.of(run_id))
    for status in source.statuses():
        if status.writer == own_writer(status) and status.outcome is None:
            source.files.write(
                source.layout.status(status.writer), encode(dataclasses.replace(status, **changes))
            )


def agents_of(outsider: Finalizer) -> dict[str, Status]:
    return {status.host: status for status in outsider.writers() if status.writer != own_writer(outsider.job)}


def store_end(
    outsider: Finalizer,
    agents: dict[str, Status],
    state: State | None,
    troubles: Sequence[str],
    log: Sequence[LogLine],
    links: dict[str, str],
    masker: Masker,
) -> Ending:
    """``state`` is None for a refused job. Without troubles, one that has not succeeded was cancelled."""
    cloud_job = _masked(state, masker) if state else None
    succeeded, blamed = bool(state and state.has_succeeded), _blamed(troubles, agents)
    times = (state.created_at, state.ended_at) if state else (time.time(), time.time())
    statuses = []
    for host in dict.fromkeys([blamed, PRIMARY, *agents]):
        agent = agents.get(host)
        own = agent.outcome if agent else None
        # When the primary succeeds, the service shuts the others down.
        outcome = Outcome("succeeded") if succeeded else Outcome("cancelled", signal="SIGTERM")
        if host == blamed and troubles:
            code = _EXIT.search(" ".join(troubles))
            outcome = Outcome(
                "failed", own.exit_code if own else int(code[1]) if code else None, error=troubles[0]
            )
        elif agent and own and (own.state == "succeeded" or not succeeded):
            outcome = own
            if host != PRIMARY:
                statuses.append(agent)
                continue
        lines = [(line.time, f"{line.text}\n") for line in log if line.replica in (host, "service")]
        events = _events(state) if state and host == PRIMARY else []
        account = Account(outcome, *times, troubles if host == blamed else (), lines, events)
        statuses.append(status := outsider.closing(host, agent, account))
        if host == PRIMARY:
            status.writer, status.links = own_writer(outsider.job), links
            outsider.write(status, _unseen(log, agents), cloud_job)
        else:
            outsider.write(status)
    outsider.publish_ends()
    verdicts = [s.verdict for s in statuses if s.verdict and s.outcome and s.outcome.state in UNSUCCESSFUL]
    if troubles:  # the others were only stopped because of it
        verdicts = [each for each in verdicts if each.cause != "cancelled"] or verdicts
    primary = next(status for status in statuses if status.host == PRIMARY)
    return Ending(strongest(verdicts) if verdicts else None, primary.last_metrics)


def _blamed(troubles: Sequence[str], agents: dict[str, Status]) -> str:
    named = _BLAMED.search(" ".join(troubles))
    if named is None or named[2]:
        return named[0] if named else PRIMARY
    # Of a whole pool, the replica that was killed before it could store its end.
    silent = [host for host, agent in agents.items() if host.startswith(f"{named[1]}-") and not agent.outcome]
    return min(silent, default=f"{named[1]}-0")


def _unseen(log: Sequence[LogLine], agents: dict[str, Status]) -> list[tuple[float, str]]:
    """An agent knew its replica's own secrets and we do not, so nothing is added to what it has seen."""
    return [
        (line.time, f"{line.text}\n" if line.replica == PRIMARY else f"[{line.replica}] {line.text}\n")
        for line in log
        if line.replica not in agents
    ]


def _events(state: State) -> list[Event]:
    return [Event("submitted", state.created_at, f"submitted as {state.name}")]


def _masked(state: State, masker: Masker) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            if value and all(isinstance(each, dict) and each.keys() == {"name", "value"} for each in value):
                masker.learn_environment(variables := {each["name"]: str(each["value"]) for each in value})
                return variables
            if all(isinstance(each, str) for each in value):
                masker.learn_command(value)
                return masker.command(value)
            return [plain(each) for each in value]
        return {key: plain(each) for key, each in value.items()} if isinstance(value, dict) else value

    # A pipeline's own definition is large, and no part of its state.
    kept = {key: value for key, value in state.job.items() if key not in ("pipelineSpec", "jobDetail")}
    return dict(masker.data(plain(kept)))
