"""``mldiag capture`` against real running jobs."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.models import MODELS, products
from tests.support.user import wait_for, warnings_in

UNTIL_STOPPED = """
    def going():
        open(f"ready-{os.environ.get('WHO', '')}", "a").close()
        return not os.path.exists("stop")
"""
LOOP = "for _ in mldiag.steps(iter(going, False)): train(); time.sleep(0.01)"
HANGS = """
    import threading
    def feed_the_queue(): threading.Event().wait()
    threading.Thread(target=feed_the_queue, name="feeder hunter2hunter2", daemon=True).start()
    def wait_for_a_peer(): going(), sys.stdin.read()
    wait_for_a_peer()
"""


def started(user, *parts, flags=(), who="", **options):
    script = user.script(UNTIL_STOPPED, *parts, name=f"train{who}.py")
    job = user.start(user.wrapped(script, *flags), env={"WHO": who, **options.pop("env", {})}, **options)
    wait_for(lambda: (user.folder / f"ready-{who}").exists() and user.runs(), 150, "the loop")
    return job


def finish(user, job):
    (user.folder / "stop").touch()
    stderr = job.communicate(timeout=90)[1]
    assert (job.returncode, warnings_in(stderr)) == (0, [])
    return stderr


def capture(user, *flags, **options):
    return user.json("capture", "latest", "--wait", *flags, **options)


def stacks(session):
    return next(Path(session["path"]).glob("*.stacks.txt")).read_text()


@pytest.mark.parametrize("framework", MODELS)
def test_a_running_job_is_captured_by_steps_and_by_duration(user, framework):
    job = started(user, MODELS[framework], LOOP, flags=["--host", "node"])
    by_steps, by_time = capture(user, "--steps", "4"), capture(user, "--duration", "1s")
    assert (by_steps["trigger"], by_steps["state"], by_steps["hosts"]) == ("on_demand", "done", ["node"])
    assert by_steps["last_step"] - by_steps["first_step"] + 1 == products(framework, by_steps["path"]) == 4
    assert (by_time["state"], by_time["reason"], by_time["cut_off"]) == ("done", None, False)
    assert 0 <= products(framework, by_time["path"]) - (by_time["last_step"] - by_time["first_step"] + 1) <= 2
    assert "train.py" in stacks(by_time)
    assert by_steps["id"] in finish(user, job)
    assert [session["id"] for session in user.json("profiles", "latest")] == [by_steps["id"], by_time["id"]]


@pytest.mark.parametrize("framework", ["none", "jax", "torch"])
def test_a_job_that_hangs_gives_every_threads_stack(user, framework):
    job = started(user, MODELS.get(framework, ""), HANGS, stdin=-1, env={"API_TOKEN": "hunter2hunter2"})
    for _ in range(2):
        session = capture(user, "--duration", "300ms")
        assert session["state"] == "done"
        assert all(word in stacks(session) for word in ("wait_for_a_peer", "feed_the_queue", "Thread feeder"))
        assert list(Path(session["path"]).glob("*.xplane.pb"))
    assert b"hunter2hunter2" not in user.stored_bytes()
    by_steps = capture(user, "--steps", "2", "--timeout", "1s", check=False)
    assert (by_steps["state"], "no step was seen" in by_steps["reason"]) == ("expired", True)
    finish(user, job)


def test_pytorch_without_steps_survives_many_captures_by_duration(user):
    loop = """
        model = torch.nn.Linear(64, 64)
        compiled = torch.compile(lambda x: (x @ x).sin(), backend="eager", fullgraph=True)
        while going():
            with torch.profiler.record_function("mine"):
                model(state).sum().backward()
            compiled(state)
    """
    flags = ["--profile", "every 300ms for 100ms", "--profile-options", "python,shapes,memory"]
    job = started(user, MODELS["torch"], loop, flags=flags, env={"MALLOC_PERTURB_": "165"})

    def traced():
        return [p for p in user.latest().profiles if p.state == "done" and p.parts[0].profiler == "torch"]

    wait_for(lambda: len(traced()) >= 10 or job.poll() is not None, 200)
    finish(user, job)
    assert any(products("torch", profile.path) for profile in traced())


def test_a_signal_handler_that_raises_while_pytorchs_profiler_stops_still_ends_the_job(user):
    script = """
        real = torch.autograd.profiler._disable_profiler
        def slow_stop():
            result = real()
            signal.raise_signal(signal.SIGTERM)
            return result
        torch.autograd.profiler._disable_profiler = slow_stop
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        while True: train()
    """
    done = user.run(user.script(MODELS["torch"], script), "--profile", "every 1s for 100ms", check=False)
    assert done.returncode == 7


def test_a_request_collides_with_neither_a_window_nor_the_scripts_profiler(user):
    loop = """
        for n in mldiag.steps(iter(going, False)):
            train()
            time.sleep(0.01)
            if os.path.exists("jump"):
                os.remove("jump"), mldiag.step(10**6 - 3)
            if os.path.exists("own"):
                os.remove("own"), jax.profiler.start_trace("theirs")
        jax.profiler.stop_trace()
    """
    job = started(user, MODELS["jax"], loop, flags=["--profile", f"{10**6}+3"])

    def interrupted_by(signal_file):
        asked = user.json("capture", "latest", "--duration", "10min")
        assert asked["state"] in ("requested", "capturing")

        def session():
            return next(profile for profile in user.latest().profiles if profile.id == asked["id"])

        wait_for(lambda: session().state == "capturing")
        (user.folder / signal_file).touch()
        wait_for(lambda: session().state == "done")
        return session()

    assert "scheduled capture" in interrupted_by("jump").reason
    window = wait_for(
        lambda: [p for p in user.latest().profiles if (p.trigger, p.state) == ("scheduled", "done")]
    )
    assert products("jax", window[0].path) == 3
    assert "its own profiler" in interrupted_by("own").reason
    refused = user.mldiag("capture", "latest", "--steps", "2", "--wait", check=False)
    assert (refused.returncode, "own profiler was running" in refused.stdout) == (1, True)
    finish(user, job)
    assert list((user.folder / "theirs").rglob("*.xplane.pb"))


def test_hosts_are_chosen_and_each_reports_its_outcome(user):
    shared = ["--run-id", "r", "--attempt", "a"]
    jobs = [
        started(user, "train = int", LOOP, flags=[*shared, "--host", who], who=who)
        for who in ("node-a", "node-b")
    ]
    jobs.append(
        user.start(
            user.wrapped(["sh", "-c", "until [ -e stop ]; do sleep 0.1; done"], *shared, "--host", "shell")
        )
    )
    wait_for(lambda: len(user.latest().hosts) == 3)
    assert capture(user, "--duration", "200ms", "--hosts", "node-b")["hosts"] == ["node-b"]
    session = capture(user, "--duration", "200ms", "--timeout", "8s")
    states = {part["host"]: part["state"] for part in session["parts"]}
    assert (session["state"], states) == ("done", {"node-a": "done", "node-b": "done", "shell": "expired"})
    assert "shell took no part: no Python process" in session["reason"]
    wrong = user.mldiag("capture", "r", "--steps", "1", "--hosts", "node-a,nodeb", check=False)
    assert (wrong.returncode, "Did you mean node-b?" in wrong.stderr) == (2, True)
    for job in jobs:
        finish(user, job)
    late = user.mldiag("capture", "r", "--steps", "1", check=False)
    assert (late.returncode, "not running" in late.stderr) == (1, True)


def test_a_rank_that_cannot_answer_is_named_and_no_other_process_answers_for_it(user):
    script = user.script(
        """
        import ctypes, multiprocessing
        for n in mldiag.steps(range(10**9)):
            time.sleep(0.01)
            if n == 3 and os.environ["RANK"] == "1":
                multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
                open("stuck", "w").close()
                ctypes.PyDLL(None).sleep(600)  # with the interpreter lock
    """,
    )
    user.start(user.wrapped(["sh", "-c", 'RANK=0 "$@" & RANK=1 "$@"', "sh", *script], "--host", "node"))
    wait_for(
        lambda: [r for r in user.runs() if r.hosts[0].ranks == [0, 1]] and (user.folder / "stuck").exists()
    )
    session = capture(user, "--duration", "200ms", "--timeout", "8s")
    assert [(part["rank"], part["state"]) for part in session["parts"]] == [(0, "done"), (1, "expired")]
    assert "rank 1 on node took no part" in session["reason"]


def test_a_request_expires_with_the_process_that_took_it(user):
    script = user.script("for _ in mldiag.steps(range(3)): pass\ninput()")
    job = user.start(user.wrapped(["sh", "-c", '"$@"; sleep 600', "sh", *script]), stdin=-1)
    wait_for(lambda: [run for run in user.runs() if run.step == 2])
    user.json("capture", "latest", "--steps", "2", "--timeout", "1h")
    wait_for(lambda: [c for c in user.latest().writers()[0].captures if c.pid])
    print(file=job.stdin, flush=True)
    wait_for(lambda: user.latest().profiles[0].state == "expired")


def test_pytorch_is_captured_on_the_thread_that_trains(user):
    loop = """
        import threading
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        def loop():
            while going(): train(), optimizer.step(), time.sleep(0.6)
        thread = threading.Thread(target=loop)
        thread.start()
        while thread.is_alive(): time.sleep(0.01)
    """
    job = started(user, MODELS["torch"], loop)
    wait_for(lambda: user.latest().step)
    assert products("torch", capture(user, "--duration", "1s")["path"]) > 0
    finish(user, job)


def test_a_request_never_fires_in_a_later_attempt(user):
    job = started(user, "train = int", LOOP, flags=["--run-id", "r"])
    os.killpg(job.pid, signal.SIGKILL)
    asked = user.json("capture", "r", "--steps", "2", "--timeout", "10min")
    first = user.latest().attempts[0].id
    script = user.script("for _ in mldiag.steps(range(150)): time.sleep(0.01)")
    user.run(script, "--run-id", "r")
    user.run(script, "--run-id", "r", "--attempt", first)
    (session,) = user.json("profiles", "r")
    assert (session["id"], session["attempt"], session["path"], session["ranks"]) == (
        asked["id"],
        first,
        None,
        [],
    )


def test_the_trainer_is_captured_and_not_its_wrapper_or_helpers(user):
    trainer = user.script(
        UNTIL_STOPPED, MODELS["jax"], "while going(): train(); time.sleep(0.002)", name="trainer.py"
    )
    helper = [sys.executable, "-c", "import os, time\nwhile not os.path.exists('stop'): time.sleep(0.1)"]
    wrapper = f"import subprocess\nfor p in [subprocess.Popen(c) for c in ({trainer}, {helper})]: p.wait()"
    job = started(user, wrapper)
    session = capture(user, "--duration", "500ms")
    assert products("jax", session["path"]) > 0
    assert all(f"({name})" in stacks(session) for name in ("trainer.py", "train.py", "-c"))
    finish(user, job)


def test_the_thread_that_listens_takes_no_signal_and_causes_no_warning_at_a_fork(user):
    script = """
        import threading
        if not os.fork(): os._exit(0)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.3)
        print(signal.sigwait([signal.SIGUSR1]).name, threading.active_count())
    """
    done = user.run(user.script(script))
    assert (done.stdout, "multi-threaded" in done.stderr) == ("SIGUSR1 1\n", False)


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ([], "either"),
        (["--steps", "1", "--duration", "1s"], "either"),
        (["--duration", "1m"], "1min"),
        (["--duration", "2h"], "at most"),
        (["--steps", "1", "--profile-options", "shape"], "Did you mean shapes"),
    ],
)
def test_a_wrong_request_is_refused(user, flags, says):
    done = user.mldiag("capture", "latest", *flags, check=False)
    assert (done.returncode, says in done.stderr) == (2, True)
