"""Real processes, run into real limits."""

import json
import os
import signal
import subprocess

import pytest

from mldiag.viewers.ports import free_port
from tests.support.in_process_cli import user as user
from tests.support.limits import CGROUP_LIMIT, in_cgroup, on_small_disk
from tests.support.user import two_ranks, wait_for

MIB = 2**20
KILLED = "os.kill(os.getpid(), signal.SIGKILL)"
SILENT_STEPS = "print('starting', flush=True)\nfor _ in mldiag.steps(range(30)): time.sleep(0.02)"
ALLOCATIONS = {
    "numpy": "import numpy; numpy.ones(2**50)",
    "torch": "import torch; torch.ones(2**50)",
    "jax": "import jax.numpy; jax.numpy.ones((2**25, 2**25)).block_until_ready()",
    "tensorflow": "import tensorflow; tensorflow.ones((2**25, 2**25))",
}
TWO_RANKS = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    for step in mldiag.steps(range(1000)):
        dist.all_reduce(torch.ones(1))
        if (step, dist.get_rank()) == (5, 1):
            {}
"""


def verdict_of(user, done):
    """Return the latest run's verdict, and check that the job's log ends with the same one."""
    verdict = user.json("diagnose", "latest")
    said = done.stderr[done.stderr.index("mldiag: verdict: ") :]
    assert all(text in said for text in (verdict["cause"], verdict["advice"], *verdict["evidence"]))
    assert said.splitlines()[-1].startswith("mldiag:   retry: ")
    return verdict


@pytest.mark.parametrize("code", ALLOCATIONS.values(), ids=ALLOCATIONS)
def test_a_frameworks_allocator_on_a_cpu_is_host_memory(user, code):
    verdict = verdict_of(user, user.run(user.script(code), check=False))
    assert (verdict["cause"], verdict["category"]) == ("host_oom", "Resources exhausted")


@pytest.mark.parametrize(
    ("growth", "loop"),
    [
        ("steady", "for step in mldiag.steps(range(999)): held.append(b'x' * 4 * 2**20); time.sleep(0.05)"),
        (
            "jumped",
            "time.sleep(6)\nfor step in mldiag.steps(range(999)): held.append(b'x' * 2**22); time.sleep(.01)",
        ),
        ("jumped", "metrics.record('loss', 1); time.sleep(6); held = b'x' * 2**30"),
    ],
    ids=["a leak", "a quick rise", "one allocation"],
)
def test_the_kernels_kill_is_counted_and_memory_is_accounted_for(small_cgroup, user, growth, loop):
    neighbour = user.script("held = b'x' * 80 * 2**20; print(flush=True); input()", name="other.py")
    other = user.start(in_cgroup(small_cgroup, neighbour), stdin=-1)
    other.stdout.readline()
    job = in_cgroup(small_cgroup, user.wrapped(user.script("held = []", loop)))
    done = user.call(job, env={"MLDIAG_SAMPLE_INTERVAL": "200ms"}, check=False)
    other.communicate("\n")
    verdict = verdict_of(user, done)
    memory = verdict["memory"]
    assert (done.returncode, verdict["cause"], verdict["rank"]) == (-signal.SIGKILL, "host_oom", 0)
    assert "oom_kill" in verdict["evidence"][0]
    assert (memory["limit_bytes"], memory["limit_of"], memory["growth"]) == (
        CGROUP_LIMIT,
        "container",
        growth,
    )
    assert 150 * MIB < memory["job_peak_bytes"] < 320 * MIB and 75 * MIB < memory["others_bytes"] < 180 * MIB


def test_when_the_agent_dies_too_the_history_gives_the_cause(small_cgroup, user):
    script = user.script(f"""
        from mldiag.agent.system.cgroup import Path, find_cgroup
        group, held = find_cgroup(Path("/proc/self")), []
        while group.used() < 0.94 * {CGROUP_LIMIT}:
            held.append(b"x" * 2**20)
        input()
    """)
    process = user.start(in_cgroup(small_cgroup, user.wrapped(script)), stdin=-1)
    name = "system/cgroup/memory_percent"
    wait_for(
        lambda: (
            user.runs() and name in (run := user.latest()).metric_names() and run.series(name).values[-1] > 92
        )
    )
    os.killpg(process.pid, signal.SIGKILL)
    (path,) = user.store.glob("runs/*/status/*.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "stale_after": 0}))  # spares the wait
    shown = user.json("show", "latest")
    assert (shown["state"], shown["verdict"]["cause"]) == ("lost", "host_oom")
    assert "when the job stopped reporting" in shown["verdict"]["evidence"][0]


def test_a_kill_alone_is_unknown_until_the_pods_status_is_given(user):
    verdict = verdict_of(user, user.run(user.script(SILENT_STEPS, KILLED), check=False))
    assert (verdict["cause"], verdict["category"], "OOMKilled" in verdict["advice"]) == (
        "unknown",
        "Unknown error",
        True,
    )
    status = {"status": {"containerStatuses": [{"state": {"terminated": {"reason": "OOMKilled"}}}]}}
    for indent in (None, 2):
        (user.folder / "pod.json").write_text(json.dumps(status, indent=indent))
        assert user.json("diagnose", "latest", "--status", "pod.json")["cause"] == "host_oom"


@pytest.mark.parametrize(
    ("folder", "code", "cause"),
    [
        ("small", "import torch; torch.save(torch.ones(2**20), 'small/model.pt')", "disk_full"),
        ("small", "open('small/data', 'wb').write(bytes(2**22))", "disk_full"),
        ("/dev/shm", "import torch; torch.ones(2**20).share_memory_()", "shared_memory"),
    ],
)
def test_a_full_file_system(user, folder, code, cause):
    done = user.call(on_small_disk(user, folder, "1m", user.wrapped(user.script(code))), check=False)
    assert verdict_of(user, done)["cause"] == cause


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_segfault_leaves_its_stack_without_changing_the_jobs_output(user, wrapped):
    script = user.script("""
        import ctypes
        def decode():
            ctypes.string_at(0)
        with mldiag.run():
            decode()
    """)
    done = (user.run if wrapped else user.call)(script, check=False)
    verdict = verdict_of(user, done)
    assert (done.returncode, verdict["cause"]) == (-signal.SIGSEGV, "unknown")
    assert "crashed in native code" in verdict["summary"]
    assert any(line.endswith("in decode") for line in verdict["evidence"])
    assert all(line.startswith("mldiag: ") for line in done.stderr.splitlines())
    assert "in decode" in user.latest().info().stacks[0].text


@pytest.mark.parametrize(
    ("place", "rank", "prefix"), [({}, 0, ""), ({"RANK": "1", "WORLD_SIZE": "2"}, 1, "[rank1]: ")]
)
@pytest.mark.parametrize("steps_done", [0, 3])
def test_a_crash_is_marked_with_its_rank_only_in_a_job_of_several(user, place, rank, prefix, steps_done):
    script = user.script(f"""
        import ctypes, glob
        for step in mldiag.steps(range(10)):
            if step == {steps_done}:
                while not glob.glob(os.environ["MLDIAG_RUN_SPOOL"] + "/*/*.trainer"):  # announces its rank
                    time.sleep(0.01)
                ctypes.string_at(0)
    """)
    assert verdict_of(user, user.run(script, env=place, check=False))["rank"] == rank
    assert f"{prefix}Fatal Python error: Segmentation fault" in [line.text for line in user.latest().logs()]


def test_a_jobs_own_fault_handler_is_left_alone(user):
    done = user.run(
        user.script("import ctypes; ctypes.string_at(0)"), env={"PYTHONFAULTHANDLER": "1"}, check=False
    )
    assert "\nFatal Python error: Segmentation fault" in done.stderr


@pytest.mark.parametrize("enables", [True, False])
def test_after_a_block_the_fault_handler_is_as_the_job_left_it(user, enables):
    script = user.script(f"""
        import faulthandler
        with mldiag.run():
            {enables} and faulthandler.enable()
        print(faulthandler.is_enabled())
    """)
    assert user.call(script).stdout == f"{enables}\n"


def test_under_torchrun_the_rank_that_ran_out_of_memory_is_named(user):
    script = user.script(TWO_RANKS.format("torch.ones(2**50)"))[1]
    done = user.run(two_ranks(script), env={"GLOO_SOCKET_IFNAME": "lo"}, check=False)
    verdict = verdict_of(user, done)
    assert "ChildFailedError" in done.stderr
    assert (verdict["cause"], verdict["rank"]) == ("host_oom", 1)


@pytest.mark.parametrize(
    ("death", "cause"), [("os.kill(os.getpid(), signal.SIGKILL)", "communication"), ("{}['x']", "user_code")]
)
def test_a_dead_gloo_peer_on_another_host_is_named(user, death, cause):
    script = user.script(TWO_RANKS.format(death))
    shared = {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    flags = ["--run-id", "r", "--attempt", "a", "--host"]
    jobs = [
        user.start(user.wrapped(script, *flags, f"h{n}"), env={**shared, "RANK": str(n)}) for n in range(2)
    ]
    survivor, _ = (job.communicate(timeout=120)[1] for job in jobs)
    verdict = user.json("diagnose", "r")
    assert "verdict: communication" in survivor
    assert (verdict["cause"], verdict["host"], verdict["rank"]) == (cause, "h1", 1)


HANDLED = "try: open('absent')\nexcept OSError: __import__('logging').exception('no cache')"
AFTER_AN_ERROR = {
    "steps that it never prints": (
        [HANDLED, "for _ in mldiag.steps(range(30)): time.sleep(0.01)", KILLED],
        "unknown",
    ),
    "a progress bar": (
        [HANDLED, "for _ in __import__('tqdm').trange(30): time.sleep(0.05)", KILLED],
        "unknown",
    ),
    "a helper that crashed": (
        [
            "os.system(sys.executable + ' -c \"import os; os.kill(os.getpid(), 4)\" 2>/dev/null & wait')",
            "for n in range(10): print('step', n, flush=True); time.sleep(0.1)",
            KILLED,
        ],
        "unknown",
    ),
    "output that waited in a buffer": (
        ["for n in range(10): print('step', n)", HANDLED, "sys.exit(1)"],
        "missing_input",
    ),
}


@pytest.mark.parametrize(("parts", "cause"), AFTER_AN_ERROR.values(), ids=AFTER_AN_ERROR)
def test_timestamps_show_whether_a_job_survived_an_error(user, parts, cause):
    user.run(user.script(*parts), check=False, stderr=subprocess.STDOUT)
    assert user.json("diagnose", "latest")["cause"] == cause


def test_a_cause_in_the_part_of_a_long_log_that_is_left_out_decides_and_is_kept(user):
    script = user.script("""
        print("setting up\\n" * 1000)
        print("OSError: [Errno 28] No space left on device")
        print("waiting for the others\\n" * 100_000)
        sys.exit(1)
    """)
    done = user.run(script, env={"MLDIAG_LOG_LIMIT": "1kB"}, check=False)
    stored = [line.text for line in user.latest().logs()]
    assert "OSError: [Errno 28] No space left on device" in stored and len(stored) < 100_000
    assert verdict_of(user, done)["cause"] == "disk_full"


def test_each_attempt_has_its_own_verdict_and_a_success_has_none(user):
    user.run(user.script("import absent_package"), "--run-id", "r", check=False)
    assert "verdict" not in user.run(["true"], "--run-id", "r").stderr
    last, first = user.json("diagnose", "r"), user.json("diagnose", "r", "--attempt", "1")
    assert (last["cause"], "--attempt" in last["summary"], first["cause"]) == (None, True, "environment")
    assert last.keys() == first.keys()
