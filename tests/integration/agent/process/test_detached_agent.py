"""What goes on after the job's exit: trainers that it left running, and a backlog for the store."""

import os
import re
import shlex
import signal
import time

import pytest

from tests.support.agent_helpers import DRIVER, install_driver
from tests.support.user import wait_for, warnings_in

TRAINER = """
    open("pid", "w").write(str(os.getpid()))
    for step in range(200):
        metrics.record("loss", step, step=step)
        if step == 5:
            open("began", "w").close()
            while not os.path.exists("go"): time.sleep(0.02)
    print("recorded", os.environ["API_TOKEN"])
"""
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
BEGAN = "until [ -e began ]; do sleep 0.05; done"


@pytest.fixture
def launch(user):
    """Runs a launcher to its end. Its trainer stays at step 5 until ``go`` is called."""

    def start(shell, ending="", **options):
        trainer = shlex.join(user.script(TRAINER, ending))
        command = user.wrapped(["sh", "-c", shell.replace("TRAINER", trainer)])
        variables = {"API_TOKEN": "k3y-0f-the-j0b", "MLDIAG_SHIP_INTERVAL": "0.2"}
        return user.start(command, env=variables, **options).wait(timeout=60)

    yield start
    go(user)  # one that has left the test's process group ends by itself


def go(user):
    (user.folder / "go").touch()


def final(user):
    wait_for(lambda: not list(user.spools.glob("2*")), what="the spool's removal")
    return user.latest()


@pytest.mark.parametrize(
    ("shell", "to_a_file"),
    [
        (f"TRAINER & {BEGAN}", False),
        (f"setsid TRAINER & {BEGAN}", True),
        ("(sleep 1; nohup TRAINER) &", False),
    ],
    ids=["attached", "setsid", "not-yet-started"],
)
def test_a_trainer_that_outlives_its_launcher_is_recorded_to_its_end(user, launch, shell, to_a_file):
    with (user.folder / "out").open("w") as out:
        assert launch(shell, stdout=out if to_a_file else -1) == 0
    assert wait_for(user.runs)[0].state == "running"
    wait_for(lambda: user.latest().step == 5)
    released_at = time.time()
    go(user)
    run = user.ended()
    assert (run.state, run.step, run.series("loss").values) == ("succeeded", 199, list(range(200)))
    assert [line.text for line in run.logs()] == ["recorded ***"]
    assert (len(run.attempts), run.ended_at > released_at) == (1, True)
    assert final(user).problems == []


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("raise MemoryError", "host_oom"), ("os.kill(os.getpid(), signal.SIGKILL)", "unknown")],
)
def test_a_trainer_that_fails_later_fails_the_run(user, launch, ending, cause):
    assert launch(f"TRAINER & {BEGAN}", ending) == 0
    go(user)
    assert (user.ended().state, user.json("diagnose", "latest")["cause"]) == ("failed", cause)


@pytest.mark.skipif(KERNEL < (6, 15), reason="only Linux 6.15 tells the exit code of another's child")
def test_a_trainers_exit_code_is_the_runs(user, launch):
    assert launch(f"TRAINER & {BEGAN}", "sys.exit(7)") == 0
    go(user)
    assert (user.ended().state, user.latest().exit_code) == ("failed", 7)


def test_a_launchers_failure_is_final_and_the_trainers_points_are_kept(user, launch):
    assert launch(f"TRAINER & {BEGAN}; exit 3") == 3
    assert user.latest().state == "failed"
    go(user)
    run = final(user)
    assert (run.state, run.exit_code, len(run.series("loss"))) == ("failed", 3, 200)


def test_a_daemon_does_not_keep_the_run_open_and_a_trainer_that_it_starts_opens_it_again(user, launch):
    os.mkfifo(user.folder / "jobs")
    assert launch("xargs -n 1 TRAINER 0<> jobs & echo $! > daemon") == 0
    assert user.latest().state == "succeeded"
    (user.folder / "jobs").write_text("one\n")
    wait_for(lambda: user.latest().state == "running")
    go(user)
    run = user.ended()
    assert (run.state, len(run.series("loss"))) == ("succeeded", 200)
    os.kill(int((user.folder / "daemon").read_text()), signal.SIGTERM)
    assert final(user).ended_at == run.ended_at
    assert [event["kind"] for event in user.latest().events].count("ended") == 1


def test_a_trainer_that_a_block_starts_is_recorded_after_the_script_has_gone(user, launch):
    trainer = user.script(TRAINER)
    script = user.script(
        f"import subprocess\nwith mldiag.run(): subprocess.Popen({trainer})", name="launch.py"
    )
    assert user.start(script, env={"API_TOKEN": "k3y-0f-the-j0b"}).wait(timeout=60) == 0
    wait_for(lambda: user.runs() and (user.latest().state, user.latest().step) == ("running", 5))
    go(user)
    run = final(user)
    assert (run.state, len(run.series("loss"))) == ("succeeded", 200)


@pytest.fixture
def slow_store(user):
    """The job's variables for a store whose event files hang, while a file says so, past the exit wait."""
    slow = DRIVER.replace(
        'pathlib.Path("hang").exists()', '"tfevents" in path and pathlib.Path("hang").exists()'
    )
    install_driver(user, "remote", slow)
    return {"MLDIAG_STORE": f"remote://{user.store}", "MLDIAG_EXIT_WAIT": "3"}


def test_when_the_exit_wait_runs_out_the_state_is_true_and_the_rest_arrives_by_itself(user, slow_store):
    (user.folder / "hang").touch()
    script = user.script("for s in range(20): metrics.record({f'm{n}': s for n in range(5000)}, step=s)")
    try:
        done = user.run(script, env=slow_store)
        assert ["still to come" in warning for warning in warnings_in(done.stderr)] == [True]
        shown = user.mldiag("show", "latest")
        assert (user.latest().state, "still to come" in shown.stdout) == ("succeeded", True)
        ended_at = user.latest().ended_at
    finally:
        (user.folder / "hang").unlink()
    assert {delivery["state"] for delivery in user.json("sync")} <= {"delivered"}  # it only waits
    run = user.latest()
    assert (run.state, run.ended_at, run.series("m4999").values) == ("succeeded", ended_at, list(range(20)))
    assert [event["kind"] for event in run.events if event["kind"] != "warning"] == ["started", "ended"]
    assert list(user.store.rglob("*tfevents*"))


def test_a_run_keeps_its_heartbeat_during_the_backlog_that_follows_a_failure_of_the_store(user, slow_store):
    for fault in ("fail", "hang"):
        (user.folder / fault).touch()
    user.env |= {"MLDIAG_SHIP_INTERVAL": "0.2"}
    script = user.script("metrics.record('loss', 1); sys.stdin.read()")
    job = user.start(user.wrapped(script), env=slow_store, stdin=-1)
    try:
        assert "Cannot write the store" in next(line for line in job.stderr if warnings_in(line))
        (user.folder / "fail").unlink()
        wait_for(lambda: "tfevents" in (user.folder / "requests").read_text())
        hung_at = time.time()
        wait_for(lambda: user.latest().writers()[0].heartbeat_at > hung_at, 30, "a heartbeat")
    finally:
        (user.folder / "hang").unlink()
        job.stdin.close()
    assert job.wait() == 0


@pytest.mark.parametrize("catches_up", [True, False], ids=["caught-up", "still-catching-up"])
def test_a_store_that_fails_and_then_is_too_slow_for_the_exit_costs_one_warning(user, slow_store, catches_up):
    (user.folder / "fail").touch()
    user.env |= {"MLDIAG_SHIP_INTERVAL": "0.2"}
    script = user.script("for step, _ in enumerate(sys.stdin): metrics.record('loss', 1, step=step)")
    job = user.start(user.wrapped(script), env=slow_store, stdin=-1)
    assert "Cannot write the store" in next(line for line in job.stderr if warnings_in(line))
    if not catches_up:
        (user.folder / "hang").touch()
    (user.folder / "fail").unlink()
    print(file=job.stdin, flush=True)
    if catches_up:
        wait_for(lambda: user.runs() and user.latest().step == 0 and list(user.store.rglob("*tfevents*")))
    else:
        wait_for(lambda: "tfevents" in (user.folder / "requests").read_text())
    (user.folder / "hang").touch()
    try:
        job.stdin.write("\n")
        job.stdin.close()
        assert (warnings_in(job.stderr.read()), job.wait()) == ([], 0)
        assert (user.latest().state, "still to come" in user.mldiag("show", "latest").stdout) == (
            "succeeded",
            True,
        )
    finally:
        (user.folder / "hang").unlink()
    assert {delivery["state"] for delivery in user.json("sync")} <= {"delivered"}
    assert user.latest().series("loss").steps == [0, 1]
