"""Telling a trainer from a daemon among the processes that a job leaves running."""

import contextlib
import subprocess
import time

import pytest

from mldiag.agent.process import background_processes
from mldiag.agent.process.background_processes import BackgroundProcesses
from tests.support.user import wait_for


@contextlib.contextmanager
def left_running(user, code):
    spool, since = user.folder / "spool", time.time() - 5
    script = user.script(f"print(flush=True)\n{code}", prelude="import os, sys, time\n")
    process = user.start(script, env={"MLDIAG_RUN_SPOOL": str(spool)}, stdin=subprocess.PIPE)
    process.stdout.readline()
    background = BackgroundProcesses(spool, since)
    background.scan()
    assert list(background.alive) == [process.pid]
    yield background, process


@pytest.mark.parametrize("code", ["input()", "while True: pass"], ids=["idle", "busy"])
def test_a_python_daemon_counts_as_a_trainer_for_a_limited_time(user, monkeypatch, code):
    with left_running(user, code) as (background, _):
        assert background.may_be_training
        monkeypatch.setattr(background_processes, "_SECONDS_TO_START", 0.3)
        monkeypatch.setattr(background_processes, "_SECONDS_TO_LOAD", 0.6)
        wait_for(lambda: background.scan() or not background.may_be_training)


@pytest.mark.parametrize(("noted", "state"), [(None, "failed"), ('"KeyError"', "failed"), ("null", None)])
def test_without_an_exit_code_a_trainer_is_judged_by_the_note_that_it_left(user, monkeypatch, noted, state):
    monkeypatch.setattr(background_processes, "open_pidfd", lambda _: None)  # as before Linux 6.15
    with left_running(user, "input()") as (background, process):
        background.alive[process.pid].has_recorded = True
        process.communicate("\n")
        if noted:
            (user.folder / "spool").mkdir()
            (user.folder / "spool/exits.jsonl").write_text(f"[{process.pid}, {noted}]\n")
        background.scan()
        failure = background.failure(has_values=True, recorded_after_exit=True)
        assert (failure and failure.state) == state
