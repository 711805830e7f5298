"""The trace worker, which converts and summarises captures, and what happens when it cannot."""

import gzip
import signal
import subprocess
from pathlib import Path

import psutil

from tests.support import traces
from tests.support.console import get, gone, start_console
from tests.support.processes import answers
from tests.support.user import wait_for, warnings_in

LONG_EXIT_WAIT = {"MLDIAG_EXIT_WAIT": "300"}
LOOP = """
    import torch

    for step in mldiag.steps(range(10)):
        torch.rand(100_000).sort()
        if step == 5:
            input()
"""


def workers(job):
    commands = answers(psutil.Process.cmdline, psutil.Process(job.pid).children())
    return [child for child, words in commands.items() if "trace_worker_process" in " ".join(words)]


def stored(user):
    return [
        sorted(path.name.partition(".")[2] for path in Path(p.path).iterdir()) for p in user.latest().profiles
    ]


def start_and_find_the_worker(user, loop, env=LONG_EXIT_WAIT):
    """The job waits for a line of input, between its two captures."""
    command = user.wrapped(user.script(loop), "--run-id", "r", "--profile", "1-2, 7-8")
    job = user.start(command, stdin=subprocess.PIPE, env=env)
    wait_for(lambda: list(user.store.rglob("*.summary.json")), what="the first summary")
    (worker,) = workers(job)
    return job, worker


def test_one_worker_at_low_priority_serves_every_capture_and_ends_with_the_run(user):
    script = "import torch\nfor step in mldiag.steps(range(202)): torch.ones(1)\ninput()"
    job = user.start(user.wrapped(user.script(script), "--profile", "every 2 for 1"), stdin=subprocess.PIPE)
    seen = set()
    wait_for(
        lambda: seen.update(workers(job)) or len(list(user.store.rglob("*.summary.json"))) == 100,
        seconds=300,
    )
    (worker,) = seen
    assert worker.nice() > psutil.Process(job.pid).nice()
    job.communicate("\n")
    assert gone(worker)
    assert stored(user) == [["summary.json", "trace.json.gz", "xplane.pb"]] * 100


def test_when_time_is_short_the_original_is_stored_and_readers_derive_the_rest(user):
    job, worker = start_and_find_the_worker(user, LOOP, env={"MLDIAG_EXIT_WAIT": "14"})
    worker.suspend()
    _, log = job.communicate("\n")
    run = user.latest()
    assert (job.returncode, run.state, warnings_in(log), gone(worker)) == (0, "succeeded", [], True)
    assert [profile.state for profile in run.profiles] == ["done", "done"]
    assert stored(user)[1] == ["trace.json.gz"]
    assert "profile steps-7-8: `mldiag profiles r` works out its summary" in log

    summary = user.json("profiles", "r")[1]["summary"]
    counts = {each["name"]: each["count"] for each in summary["operations"]}
    assert (summary["steps"], counts["aten::sort"]) == (2, 2)
    console = start_console(user)
    assert get(f"{console}/api/v1/runs/r/profiles/steps-7-8").json()["summaries"] == [summary]
    assert get(f"{console}/runs/r/profiles?session=steps-7-8").status_code == 200
    (mirrored,) = (user.folder / "xdg/cache").rglob("plugins/profile/steps-7-8")
    assert traces.marked_steps(mirrored) == [7, 8]
    assert stored(user)[1] == ["trace.json.gz"]


def test_a_signal_during_the_exit_wait_drops_the_conversion_and_not_the_run(user):
    job, worker = start_and_find_the_worker(user, LOOP)
    worker.suspend()
    print(file=job.stdin, flush=True)
    wait_for(lambda: list(user.store.rglob("steps-7-8/*.trace.json.gz")) and user.latest().state != "running")
    job.terminate()
    _, log = job.communicate(timeout=60)
    assert (job.returncode, warnings_in(log), list(user.spools.glob("*/job.json"))) == (0, [], [])


def test_a_bad_trace_is_reported_and_spoils_no_other(user):
    user.run(
        user.script(LOOP.replace("input()", "pass")),
        "--run-id",
        "r",
        "--profile",
        "1, 4, 7",
        env=LONG_EXIT_WAIT,
    )
    damaged, missing, good = user.latest().profiles
    for path in [*Path(damaged.path).iterdir(), *Path(missing.path).iterdir()]:
        path.write_bytes(b"neither gzip nor JSON")
        if path.suffix == ".pb" or path.parent.name == missing.id:
            path.unlink()
    shown, console = user.mldiag("profiles", "r"), start_console(user)
    assert shown.stdout.count("step time") == 1
    for profile, why in [(damaged, "it is damaged"), (missing, "missing from the store")]:
        assert why in next(line for line in shown.stderr.splitlines() if profile.id in line)
        assert why in get(f"{console}/runs/r/profiles?session={profile.id}").text
    assert "/viewers/xprof/" in str(get(f"{console}/runs/r/profiles?session={good.id}").url)


def test_a_killed_worker_is_replaced(user):
    job, worker = start_and_find_the_worker(user, LOOP)
    worker.kill()
    wait_for(lambda: gone(worker))
    job.communicate("\n")
    assert stored(user) == [["summary.json", "trace.json.gz", "xplane.pb"]] * 2


def test_the_worker_ends_with_a_killed_agent_and_sync_does_its_work(user):
    job, worker = start_and_find_the_worker(user, LOOP)
    job.send_signal(signal.SIGKILL)
    wait_for(lambda: gone(worker), what="the worker's end")
    job.communicate("\n")
    (written,) = wait_for(lambda: list(user.spools.rglob("steps-7-8/**/*.pt.trace.json")))
    original = written.read_bytes()
    user.mldiag("sync")
    assert stored(user)[1] == ["summary.json", "trace.json.gz", "xplane.pb"]
    (packed,) = Path(user.latest().profiles[1].path).glob("*.gz")
    assert gzip.decompress(packed.read_bytes()) == original
