"""Alerts on real jobs."""

import json
import signal

import pytest

from mldiag.viewers.ports import free_port
from tests.support.limits import in_cgroup, on_small_disk
from tests.support.overlap import overlapped
from tests.support.overlap import overlapping_tests as overlapping_tests
from tests.support.user import two_ranks, wait_for, warnings_in
from tests.support.webhook import webhook

QUICK = {"MLDIAG_HANG_AFTER": "1s", "MLDIAG_SHIP_INTERVAL": "300ms", "GLOO_SOCKET_IFNAME": "lo"}
STALLS = """
    import ctypes
    def fetch():
        {}
    for step in mldiag.steps(range(30)):
        time.sleep(0.01)
        if step == 20:
            fetch()
    time.sleep(1.5)
"""
SYNCHRONOUS = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    def read_batch(step):
        time.sleep({})
    for step in mldiag.steps(range(10**6)):
        read_batch(step)
        dist.all_reduce(torch.ones(1))
"""


def events(user, kind):
    return [event for run in user.runs() for event in run.events if event["kind"] == kind]


def awaited(user, kind, seconds=120):
    return wait_for(lambda: events(user, kind), seconds, f"an event {kind}")


@overlapped
def test_a_hang_in_native_code_that_holds_the_gil_gives_its_stack_and_is_not_disturbed(user):
    # A signal to this thread would cut its sleep short, and it would print the seconds left.
    done = user.run(user.script(STALLS.format("print(ctypes.PyDLL(None).sleep(12))")), env=QUICK)
    (hang,) = events(user, "hang")
    assert done.stdout == "0\n"
    assert (
        "after step 19" in hang["message"]
        and "in fetch (train.py:7), where it holds the GIL" in hang["message"]
    )
    assert f"mldiag: hang: {hang['message']}" in done.stderr and "line 7, in fetch" in done.stderr
    assert "in fetch" in user.latest().info().stacks[0].text
    assert len(events(user, "resumed")) == 1


@pytest.mark.parametrize(
    ("pause", "settings"),
    [("with mldiag.phase('export'): time.sleep(5)", {}), ("time.sleep(5)", {"MLDIAG_ALERTS": "off"})],
)
@overlapped
def test_a_marked_pause_is_no_hang_and_alerts_can_be_off(user, pause, settings):
    user.run(user.script(STALLS.format(pause)), "--stop-on", "hang", env={**QUICK, **settings})
    assert [event["kind"] for event in user.latest().events] == ["started", "ended"]


@overlapped
def test_a_hung_job_is_left_alone_unless_asked_and_a_later_kill_is_blamed_on_the_hang(user):
    job = user.start(user.wrapped(user.script(STALLS.format("time.sleep(300)"))), env=QUICK)
    awaited(user, "hang")
    with pytest.raises(Exception, match="timed out"):
        job.wait(3)
    job.terminate()
    assert "verdict: hang" in job.communicate()[1]


@overlapped
def test_a_wait_after_a_long_evaluation_is_measured_from_its_end(user):
    script = user.script("def evaluate(): time.sleep(7)", STALLS.format("evaluate(); time.sleep(2)"))
    user.run(script, "--stop-on", "hang", env={**QUICK, "MLDIAG_HANG_AFTER": "3s"})
    assert events(user, "hang") == []


@overlapped
def test_a_command_that_follows_a_silent_trainer_is_not_stopped(user):
    script = user.script(STALLS.format("while not os.path.exists('go'): time.sleep(0.1)\n        sys.exit()"))
    command = user.wrapped(["sh", "-c", '"$@"; sleep 5', "sh", *script], "--stop-on", "hang")
    job = user.start(command, env={**QUICK, "MLDIAG_HANG_AFTER": "2s"})
    awaited(user, "hang")
    (user.folder / "go").touch()
    assert (job.wait(), len(events(user, "resumed"))) == (0, 1)


@overlapped
def test_a_quiet_upload_after_the_last_step_is_never_stopped(user):
    script = user.script("""
        for step in range(30):
            time.sleep(0.001); metrics.record("loss", 1.0, step)
        while not os.path.exists("uploaded"): time.sleep(0.05)
    """)
    quick = {**QUICK, "MLDIAG_HANG_AFTER": "100ms"}
    job = user.start(user.wrapped(script, "--stop-on", "hang"), env=quick)
    awaited(user, "hang")  # only after 30 times the usual wait
    with pytest.raises(Exception, match="timed out"):
        job.wait(6)
    (user.folder / "uploaded").touch()
    assert (job.wait(), user.latest().state) == (0, "succeeded")


@overlapped
def test_stop_on_says_early_that_it_has_seen_no_loss(user):
    script = user.script("""
        for step in mldiag.steps(range(10**6)):
            metrics.record("val_loss", 1.0); time.sleep(0.01)
    """)
    job = user.start(user.wrapped(script, "--stop-on", "non_finite_loss"), env=QUICK)
    (warning,) = awaited(user, "warning")
    assert "no training loss has been recorded" in warning["message"] and job.poll() is None
    done = user.run(user.script("metrics.record('loss', 1.0)"), "--stop-on", "non_finite_loss")
    assert warnings_in(done.stderr) == []


@overlapped
def test_stopping_reaches_a_shells_child_once_and_lets_it_save(user):
    script = user.script(
        """
        def save(*_):
            time.sleep(1); print("saved"); sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        """,
        STALLS.format("time.sleep(300)"),
    )
    done = user.run(
        ["sh", "-c", '"$@"; echo after', "sh", *script], "--stop-on", "hang", env=QUICK, check=False
    )
    assert (done.returncode, done.stdout, user.latest().state) == (-signal.SIGTERM, "saved\n", "failed")
    assert user.json("diagnose", "latest")["cause"] == "hang"


@overlapped
def test_a_disk_that_fills_is_announced_before_it_is_full(user):
    script = user.script("""
        for size in [50] + [1] * 100:
            with open("data", "ab") as file:
                file.write(bytes(size * 2**17))
            time.sleep(0.8)
    """)
    command = ["sh", "-c", 'cd small && exec "$@"', "sh", *user.wrapped(script)]
    done = user.call(
        on_small_disk(user, "small", "12800k", command),
        env={"MLDIAG_SAMPLE_INTERVAL": "500ms", **QUICK},
        check=False,
    )
    assert done.stderr.index("mldiag: disk_running_out") < done.stderr.index("No space left on device")


def test_looking_at_a_ranks_stack_never_collects_garbage(user):
    """In Python 3.11 that deadlocks, if the garbage holds a ``threading.local``."""
    script = user.script("""
        import gc, threading
        from mldiag.probe.stacks.thread_stacks import current_frames
        class Cyclic:
            def __init__(self): self.local, self.me = threading.local(), self
        def look(): current_frames()
        gc.set_threshold(3)
        for n in range(3000):
            [Cyclic() for _ in range(n % 7)]
            look()
        assert gc.isenabled()
    """)
    user.call(script, timeout=60)


def test_under_torchrun_the_rank_that_is_behind_is_named_with_all_stacks(user):
    script = user.script(SYNCHRONOUS.format("300 if (step, dist.get_rank()) == (30, 1) else 0.01"))[1]
    done = user.run(two_ranks(script), "--stop-on", "hang", env=QUICK, check=False)
    verdict, text = user.json("diagnose", "latest"), user.latest().info().stacks[0].text
    assert (verdict["cause"], verdict["rank"]) == ("hang", 1)
    assert "rank 1 is behind, at step 29, in read_batch" in done.stderr
    assert "in all_reduce" in text and "in read_batch" in text


def test_across_hosts_a_straggler_and_then_a_hang_are_each_sent_once(user):
    pause = "0.005 if dist.get_rank() == 0 else 300 if os.path.exists('hang') else 0.05"
    script = user.script(SYNCHRONOUS.format(pause))
    shared = {**QUICK, "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with webhook() as (url, bodies):
        flags, shared = ["--run-id", "r", "--attempt", "a", "--host"], {**shared, "MLDIAG_WEBHOOK_URL": url}
        jobs = [
            user.start(user.wrapped(script, *flags, f"h{n}"), env={**shared, "RANK": str(n)})
            for n in range(2)
        ]
        (straggler,) = awaited(user, "straggler")
        (user.folder / "hang").touch()
        wait_for(lambda: len(events(user, "hang")) == 2)
        for job in jobs:
            job.terminate()
        for job in jobs:
            job.communicate()
    assert (straggler["rank"], [body["kind"] for body in bodies]) == (1, ["straggler", "hang"]), json.dumps(
        bodies
    )
    verdict = user.json("diagnose", "r")
    assert (verdict["cause"], verdict["host"], verdict["rank"]) == ("hang", "h1", 1)


def test_a_leak_and_a_lasting_slowdown(small_cgroup, user):
    # A worker leaks, and not the steps: on a virtual machine, new memory can take longer than a step does.
    script = user.script("""
        trainer = os.getpid()
        if not os.fork():
            held, began = [b"x" * 120 * 2**20], time.time()
            while os.getppid() == trainer:
                held += [b"x" * 2**20 for _ in range(int(3 * (time.time() - began)) - len(held))]
                time.sleep(0.05)
            os._exit(0)
        began = time.time()
        for step in mldiag.steps(range(10**6)):
            time.sleep(0.05 if time.time() < began + 14 else 0.1)
    """)
    job = user.start(in_cgroup(small_cgroup, user.wrapped(script)), env={"MLDIAG_SAMPLE_INTERVAL": "500ms"})
    try:
        (slowdown,), (leak,) = awaited(user, "slowdown"), awaited(user, "memory_running_out")
    finally:
        job.terminate()
    assert "step time rose from 5" in slowdown["message"] and "of 400 MiB are in use" in leak["message"]
    assert "verdict: cancelled" in job.communicate()[1]
