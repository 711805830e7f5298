"""Runs the real probe, and where needed the real agent, in the test's own process."""

import json
import os
import signal
import sys
import textwrap
import time
from types import SimpleNamespace

import pytest

import mldiag
from mldiag.agent.agent import Agent
from mldiag.agent.spool import Spool
from mldiag.job import Job
from mldiag.model.secrets import Masker
from mldiag.model.states import Outcome
from mldiag.probe import current, process
from mldiag.probe.profilers import PROFILERS
from mldiag.probe.recording.recorder import Recorder
from mldiag.probe.recording.spool import CHECKSUM, FRAME_HEAD, NOTE
from mldiag.settings import load_settings


@pytest.fixture(autouse=True)
def without_frameworks(monkeypatch):
    """Hides the frameworks that an integration test may have imported into this process."""
    monkeypatch.setattr(process, "seen_training", None)
    for name in (*PROFILERS, "jax._src.xla_bridge"):
        monkeypatch.delitem(sys.modules, name, raising=False)


def execute(spool, parts, names):
    names = {"mldiag": mldiag, "metrics": mldiag.metrics, "os": os, "signal": signal, "time": time, **names}
    current.use(Recorder(str(spool.path)))
    try:
        exec("\n".join(map(textwrap.dedent, parts)), names)
    finally:
        current.detach()


@pytest.fixture
def record_run():
    """Runs code as a job. Returns its stored ``run``, and the agent's ``output`` and ``warnings``."""

    def record(*parts, **names):
        job, output = Job(load_settings(), "test"), []
        spool = Spool.create(job)
        agent = Agent(job, spool, Masker(), output.append, os.getpid(), {})
        agent.start(None, ())
        try:
            execute(spool, parts, names)
        finally:
            output += agent.finish(Outcome("succeeded", 0)).lines()
            spool.release()
        warnings = [line for line in output if line.startswith("warning")]
        run = mldiag.open_store().run(job.run_id)
        return SimpleNamespace(run=run, output=output, warnings=warnings)

    return record


@pytest.fixture
def record_notes():
    """Runs code as a job without an agent, and returns the notes in its spool."""

    def record(*parts, settings=None, **names):
        spool = Spool.create(Job(load_settings(settings or {}), "test"))
        try:
            execute(spool, parts, names)
        finally:
            spool.release()
        return [note for path in sorted(spool.rows.iterdir()) for note in notes_in(path.read_bytes())]

    return record


def notes_in(segment):
    at = 0
    while at + FRAME_HEAD.size <= len(segment) and (head := FRAME_HEAD.unpack_from(segment, at))[0]:
        size, layout = head
        if layout == NOTE:
            yield json.loads(segment[at + FRAME_HEAD.size : at + size - CHECKSUM.size])
        at += size
