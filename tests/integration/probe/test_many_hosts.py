"""Real multi-process jobs: gloo under torchrun, and JAX distributed, each as two hosts on loopback."""

import json
from pathlib import Path

from mldiag.model.schedule import Length
from mldiag.store.capture_client import ask_for_capture
from mldiag.viewers.ports import free_port
from tests.support.models import GLOO_LOOP, chrome_events
from tests.support.traces import events
from tests.support.user import BIN, wait_for

JAX = """
    import jax, jax.numpy as jnp
    from jax.experimental.multihost_utils import process_allgather
    with mldiag.run(config={"before": "its rank is known"}):
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
        for n in mldiag.steps(range(10**6)):
            metrics.record("process", jax.process_index())
            time.sleep(0.03)
            if process_allgather(jnp.array(os.path.exists("stop"))).any(): break
"""
SHARED = ["--run-id", "r", "--attempt", "a", "--profile-ranks", "all"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def done_session(user, prefix, ranks):
    def found():
        sessions = [p for run in user.runs() for p in run.profiles if p.id.startswith(prefix)]
        return next((p for p in sessions if (p.state, p.ranks) == ("done", ranks)), None)

    return wait_for(found, 240, f"the session {prefix}")


def finish(user, jobs):
    (user.folder / "stop").touch()
    for job in jobs:
        stderr = job.communicate(timeout=120)[1]
        assert job.returncode == 0, stderr


def test_torchrun_ranks_on_two_hosts_capture_the_same_steps(user):
    script, port = user.script(GLOO_LOOP, prelude="import os, time\n")[1], free_port()
    jobs = []
    for node, size in enumerate((2, 1)):
        launch = [BIN / "torchrun", "--nnodes=2", f"--node-rank={node}", f"--nproc-per-node={size}"]
        launch += ["--master-addr=127.0.0.1", f"--master-port={port}", script]
        flags = [*SHARED, "--host", f"node{node}", "--profile", "5-7, after 1s for 2"]
        jobs.append(user.start(user.wrapped(launch, *flags), env=LOOPBACK))

    def steps_in(path, stem):
        names = (event.get("name", "") for event in chrome_events(path, stem))
        return sorted({int(name.partition("#")[2]) for name in names if name.startswith("ProfilerStep#")})

    stems = ("node0-rank0", "node0-rank1", "node1-rank2")
    window, by_clock = (done_session(user, name, [0, 1, 2]) for name in ("steps-5-7", "after-1s"))
    assert [steps_in(window.path, stem) for stem in stems] == [[5, 6, 7]] * 3
    assert [steps_in(by_clock.path, stem) for stem in stems] == [
        [by_clock.first_step, by_clock.first_step + 1]
    ] * 3
    asked = user.json("capture", "r", "--steps", "3", "--wait")
    assert (asked["state"], asked["hosts"], asked["reason"]) == ("done", ["node0", "node1"], None)
    assert [steps_in(asked["path"], stem) for stem in stems] == [
        [asked["first_step"] + n for n in range(3)]
    ] * 3
    run = user.latest()
    pair = [ask_for_capture(run, Length(steps=8)) for _ in range(2)]
    held = [done_session(user, session, [0, 1, 2]) for session in pair]
    assert {part.last_step - part.first_step + 1 for session in held for part in session.parts} == {8}
    some = user.json("capture", "r", "--duration", "500ms", "--ranks", "1,2", "--wait")
    assert sorted(path.name for path in Path(some["path"]).glob("*.xplane.pb")) == [
        f"{s}.xplane.pb" for s in stems[1:]
    ]
    finish(user, jobs)
    assert [(host.name, host.ranks) for host in user.latest().hosts] == [("node0", [0, 1]), ("node1", [2])]


def test_jax_processes_take_their_ranks_from_jax_and_capture_the_same_steps(user):
    script, address = user.script(JAX), f"127.0.0.1:{free_port()}"
    jobs = [
        user.start(
            user.wrapped([*script, address, n], *SHARED, "--host", f"node{n}", "--profile", "3-4"),
            env=LOOPBACK,
        )
        for n in range(2)
    ]
    window = done_session(user, "steps-3-4", [0, 1])
    asked = user.json("capture", "r", "--steps", "2", "--wait")
    for path, first in ((window.path, 3), (asked["path"], asked["first_step"])):
        for stem in ("node0-rank0", "node1-rank1"):
            marks = [int(stats["step_num"]) for name, stats in events(path, stem) if name == "train"]
            assert sorted(marks) == [first, first + 1]
    finish(user, jobs)
    assert [set(user.latest().series("process", rank=rank).values) for rank in range(2)] == [{0}, {1}]


def test_tasks_of_a_cluster_on_one_machine_are_hosts_of_their_own(user):
    script = user.script("metrics.record('loss', 1, step=0)")
    for role, index in (("worker", 1), ("chief", 0)):
        cluster = {
            "cluster": {"worker": ["w:1", "w:2"], "chief": ["c:1"]},
            "task": {"type": role, "index": index},
        }
        user.run(script, *SHARED, env={"TF_CONFIG": json.dumps(cluster)})
    assert [(host.name, host.ranks) for host in user.latest().hosts] == [("chief-0", [0]), ("worker-1", [2])]
