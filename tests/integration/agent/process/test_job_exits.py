"""A job exits as it would without mldiag, and its run says how."""

import os
import signal
import time

import psutil
import pytest

from tests.support.overlap import overlapped
from tests.support.overlap import overlapping_tests as overlapping_tests
from tests.support.processes import marked
from tests.support.user import wait_for

THREE_POINTS = """
    import atexit
    atexit.register(lambda: None)
    with mldiag.run():
        for step in range(3):
            metrics.record("loss", step / 2, step=step)
        print("recorded", flush=True)
        {}
"""


@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "sidecar"])
@pytest.mark.parametrize(
    ("ending", "returncode", "state", "wrapped_code", "sidecar_code"),
    [
        ("pass", 0, "succeeded", 0, None),
        ("raise RuntimeError('boom')", 1, "failed", 1, None),
        ("sys.exit(7)", 7, "failed", 7, 7),
        ("sys.exit(0)", 0, "succeeded", 0, 0),
        ("os._exit(3)", 3, "failed", 3, None),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", -15, "cancelled", 143, None),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(9)", -2, "cancelled", 130, None),
        ("os.kill(os.getpid(), signal.SIGKILL)", -9, "failed", 137, None),
        ("import ctypes; ctypes.string_at(0)", -11, "failed", 139, None),
    ],
)
def test_three_points_are_kept_and_the_state_says_how_it_ended(
    user, wrapped, ending, returncode, state, wrapped_code, sidecar_code
):
    done = (user.run if wrapped else user.call)(user.script(THREE_POINTS.format(ending)), check=False)
    run = user.ended()
    assert (done.returncode, done.stdout) == (returncode, "recorded\n")
    assert (run.state, run.exit_code) == (state, wrapped_code if wrapped else sidecar_code)
    assert run.series("loss").values == [0, 0.5, 1]
    log = [line.text for line in run.logs()]
    assert "recorded" in log
    assert log.count("RuntimeError: boom") == ("boom" in ending)
    wait_for(lambda: not list(user.spools.glob("2*")), what="the spool's removal")


@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "sidecar"])
def test_no_acknowledged_point_is_lost_when_killed_at_full_speed(user, wrapped):
    script = user.script("""
        with mldiag.run():
            acknowledged = os.open("acknowledged", os.O_WRONLY | os.O_CREAT)
            for step in range(10**9):
                metrics.record({f"m{n}": step for n in range(10)}, step=step)
                os.pwrite(acknowledged, b"%12d" % step, 0)
                if step == 30_000:
                    print(os.getpid(), flush=True)
    """)
    process = user.start(user.wrapped(script) if wrapped else script)
    os.kill(int(process.stdout.readline()), signal.SIGKILL)
    process.communicate()
    acknowledged = int((user.folder / "acknowledged").read_text())
    assert user.ended().series("m9").values in (list(range(acknowledged + 1)), list(range(acknowledged + 2)))


def test_a_sidecar_outlives_a_kill_of_the_jobs_process_group(user):
    process = user.start(user.script(THREE_POINTS.format("time.sleep(60)")))
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGKILL)
    assert (user.ended().state, len(user.latest().series("loss"))) == ("failed", 3)


CHECKPOINTING = """
    with mldiag.run():
        calls = []
        def save(number, _):
            calls.append(number)
            time.sleep(1)
            metrics.record("saved", len(calls))
        signal.signal(signal.{0}, save)
        print("ready", flush=True)
        while not calls:
            time.sleep(0.01)
        time.sleep(0.5)
    assert signal.getsignal(signal.{0}) is save
    print(len(calls), flush=True)
    os.kill(os.getpid(), signal.{0})  # the handler is still there after the block
    sys.exit(5)
"""


@pytest.mark.parametrize(
    ("wrapped", "name", "send"),
    [
        *((True, name, send) for name in ("SIGTERM", "SIGINT", "SIGUSR1") for send in (os.kill, os.killpg)),
        (False, "SIGTERM", os.killpg),
    ],
)
@overlapped
def test_the_scripts_own_handler_runs_once_to_its_end(user, wrapped, name, send):
    script = user.script(CHECKPOINTING.format(name))
    process = user.start(user.wrapped(script) if wrapped else script)
    process.stdout.readline()
    send(process.pid, getattr(signal, name))
    assert (process.communicate(timeout=60)[0], process.returncode) == ("1\n", 5)
    assert user.ended().series("saved").values[0] == 1
    assert any(event["kind"] == "signal" for event in user.latest().events) == wrapped


def test_the_job_stays_in_the_callers_group_and_ignores_what_the_caller_ignored(user):
    script = user.script("print(os.getpgrp(), signal.getsignal(signal.SIGHUP) == signal.SIG_IGN)")
    process = user.start(["nohup", *user.wrapped(script)])
    assert process.communicate()[0] == f"{process.pid} True\n"


@pytest.mark.parametrize(("mode", "code"), [(None, 127), (0o644, 126), (0o755, 4)])
def test_a_command_that_cannot_start_fails_as_in_a_shell(user, mode, code):
    if mode:
        (user.folder / "job").write_text("exit 4\n")
        (user.folder / "job").chmod(mode)
    done = user.run(["./job"], check=False)
    assert (done.returncode, user.latest().state, user.latest().exit_code) == (code, "failed", code)


@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "sidecar"])
def test_a_killed_agent_does_not_harm_the_job_and_sync_delivers_the_rest(user, wrapped):
    script = user.script("""
        with mldiag.run():
            for step in range(200):
                metrics.record("loss", step, step=step)
                if step == 99:
                    sys.stdin.readline()
            print("x" * 500_000)
    """)
    process = user.start(user.wrapped(script) if wrapped else script, stdin=-1)
    wait_for(lambda: user.runs() and user.latest().step == 99)
    assert user.json("sync") == []  # its agent lives
    os.kill(process.pid if wrapped else sidecar_of(user).pid, signal.SIGKILL)
    assert process.communicate("\n")[0] == "x" * 500_000 + "\n"
    wait_for(lambda: [delivery["state"] for delivery in user.json("sync")] == ["delivered"])
    assert (user.latest().state, user.latest().series("loss").values) == ("lost", list(range(200)))


def sidecar_of(user):
    (spool,) = user.spools.glob("2*")
    return next(p for p in psutil.process_iter(["cmdline"]) if str(spool) in (p.info["cmdline"] or ()))


def test_a_run_whose_host_died_turns_lost_by_itself(user, monkeypatch):
    process = user.start(user.wrapped(user.script("metrics.record('loss', 1); time.sleep(60)")))
    wait_for(lambda: user.runs() and user.latest().last_metrics)
    os.killpg(process.pid, signal.SIGKILL)
    assert user.latest().state == "running"
    later = time.time() + 31
    monkeypatch.setattr(time, "time", lambda: later)
    run = user.latest()
    assert (run.state, run.events[-1]["kind"], run.series("loss").values) == ("lost", "lost", [1])


@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "sidecar"])
def test_no_process_is_left_behind(user, wrapped):
    mark = str(user.folder)
    script = user.script("with mldiag.run(): print(flush=True); input()")
    process = user.start(user.wrapped(script) if wrapped else script, stdin=-1, env={"MARK": mark})
    process.stdout.readline()
    # At its start, the agent also runs `git` and Python for a moment, to describe the environment.
    wait_for(lambda: len(marked(mark)) == 3, what="only the job, the agent and the relay")
    process.communicate("\n")
    wait_for(lambda: not marked(mark), 10)


def test_a_signal_to_the_group_reaches_a_job_that_made_its_own(user):
    process = user.start(user.wrapped(["timeout", "100", "sh", "-c", "echo ready; exec sleep 100"]))
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGTERM)
    process.communicate(timeout=50)
    assert user.latest().state == "cancelled"
