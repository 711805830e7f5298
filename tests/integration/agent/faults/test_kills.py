"""200 SIGKILLs at seeded moments. docs/testing.md has the counts."""

import mmap
import os
import random
import signal
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mldiag
from tests.support.console import curve, get, start_console_process
from tests.support.instance_records import end_instances, records
from tests.support.instances import finished, viewers_in
from tests.support.processes import marked
from tests.support.stored import Writer
from tests.support.user import MLDIAG, wait_for

AT_ONCE, STEPS = 50, 400
KILLS = {"trainer": 100, "agent": 80, "console": 12, "viewer": 8}
PROGRESS = struct.Struct("qq")  # its process, and the steps that ``record`` has returned for
JOB = f"""
    import mmap, struct
    with open(sys.argv[1], "r+b") as file:
        progress = mmap.mmap(file.fileno(), 0)
    total = 0
    for step in range({STEPS}):
        struct.pack_into("qq", progress, 0, os.getpid(), step)
        total += step
        metrics.record({{"loss": step, "total": total}}, step=step)
        time.sleep(0.004 * (step % 2))
    struct.pack_into("qq", progress, 0, os.getpid(), {STEPS})
    os.read(0, 1)  # so that a late kill still finds it
    print(total)
"""


@pytest.fixture(autouse=True)
def no_process_is_left(user):
    user.env |= {"MARK": str(user.folder), "MLDIAG_SHIP_INTERVAL": "0.3", "MLDIAG_EXIT_WAIT": "120"}
    yield
    wait_for(lambda: not marked(str(user.folder)), what="the last process to end")


def killed_run(user, script, victim, seed):
    """Returns how many steps were acknowledged."""
    rng, path = random.Random(f"{victim} {seed}"), user.folder / f"progress-{seed}"
    path.write_bytes(bytes(PROGRESS.size))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as progress:
        command = user.wrapped([*script, path], "--run-id", f"run-{seed}")
        agent = user.start(command, stdin=-1, low_priority=True)
        at_step = rng.choice([0, STEPS, *(rng.randrange(STEPS) for _ in range(8))])
        wait_for(lambda: (now := PROGRESS.unpack(progress))[0] and now[1] >= at_step, 200)
        if victim == "agent" and at_step == STEPS:  # while it stores the end, or just after
            agent.stdin.write("\n")
            agent.stdin.flush()
        time.sleep(rng.uniform(0, 0.1))
        os.kill(agent.pid if victim == "agent" else PROGRESS.unpack(progress)[0], signal.SIGKILL)
        output = agent.communicate(timeout=200)[0]
        if victim == "agent":
            assert output == f"{sum(range(STEPS))}\n"
        else:
            assert agent.returncode == -signal.SIGKILL
        return PROGRESS.unpack(progress)[1]


@pytest.mark.parametrize("victim", ["trainer", "agent"])
def test_with_fifty_runs_at_once_no_point_is_lost_or_doubled(user, victim):
    script, seeds = user.script(JOB), range(KILLS[victim])
    with ThreadPoolExecutor(AT_ONCE) as pool:
        acknowledged = list(pool.map(lambda seed: killed_run(user, script, victim, seed), seeds))
    wait_for(lambda: all(each["state"] == "delivered" for each in user.json("sync")))
    assert not list(user.spools.glob("2*"))
    store = mldiag.open_store()
    for seed, count in zip(seeds, acknowledged, strict=True):
        run = store.run(f"run-{seed}")
        stored = run.series("loss").values if "loss" in run.metric_names() else []
        assert stored in (list(range(count)), list(range(count + 1))), seed  # one may have been under way
        assert (
            run.state in (("failed",) if victim == "trainer" else ("lost", "succeeded")) and not run.problems
        )


def test_a_console_that_is_killed_while_it_indexes_leaves_an_index_that_the_next_completes(user):
    rng, count = random.Random(0), 0
    for _ in range(KILLS["console"]):
        for count in range(count, count + 60):  # noqa: B020
            Writer(user.store, f"run-{count}").record([0], {"loss": [count]}).end()
        count += 1
        url, console = start_console_process(user)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(get, f"{url}/api/v1/runs")
            time.sleep(rng.uniform(0, 0.5))
            console.kill()
    url, console = start_console_process(user)
    wait_for(lambda: get(f"{url}/api/v1/runs").json()["total"] == count, 120)
    listed = [
        run["id"] for at in (0, 500) for run in get(f"{url}/api/v1/runs?limit=500&offset={at}").json()["runs"]
    ]
    assert sorted(listed) == sorted(f"run-{number}" for number in range(count))
    console.kill()


def test_a_viewer_that_is_killed_as_it_starts_or_serves_is_started_again(user):
    rng = random.Random(0)
    finished(user.store, "r")
    for _ in range(KILLS["viewer"]):
        starter = user.start([MLDIAG, "tensorboard", "start", "r"])
        (viewer,) = wait_for(lambda: viewers_in(user.folder))
        time.sleep(rng.uniform(0, 1.5))
        viewer.kill()
        assert "Traceback" not in starter.communicate(timeout=120)[1]
        wait_for(lambda: not viewers_in(user.folder))
    assert curve(user.json("tensorboard", "start", "r")["url"]) == {"a1": {7: 0.5}}
    assert len(records(user.folder)) == len(viewers_in(user.folder)) == 1
    end_instances(user.folder)
