"""What the agent records of the machine, against what the job has measured itself."""

import os
import sys
from pathlib import Path

import pytest

from mldiag.analysis.performance.machine import read_machine
from tests.support.limits import in_cgroup
from tests.support.user import wait_for

WORK = """
    import time
    began, used = time.time(), time.process_time()
    while time.time() < began + 2.5:
        sum(range(10_000))
    print(began, time.time(), time.process_time() - used)
"""


def measured(user, command):
    """The conditions during the job's loop, and the share of it in which the job itself found no CPU."""
    began, ended, used = map(float, user.call(command).stdout.split())
    run = user.latest()
    return read_machine(run, run.attempt(), False).between(began, ended), 1 - used / (ended - began)


def test_the_delay_is_the_time_that_a_competitor_takes(user):
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    user.start([*pinned, sys.executable, "-S", "-c", "while True: pass"])
    found, lost = measured(user, user.wrapped([*pinned, *user.script(WORK, prelude="")]))
    assert lost > 0.3 and found.delay == pytest.approx(lost, abs=0.15)
    assert found.others_cpus > 0.3 and 1e-6 < found.python_task < 1e-2


@pytest.fixture
def slow_cgroup():
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    path = next((path for _, controllers, path in lines if "cpu" in controllers.split(",")), None)
    folder = Path(f"/sys/fs/cgroup/cpu{path}/mldiag-test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("no cgroup v1 can be made below this process's own")
    (folder / "cpu.cfs_quota_us").write_text("40000")
    (folder / "cpu.shares").write_text("100000")  # or on a busy machine the job never reaches its quota
    yield folder
    wait_for(lambda: not (folder / "cgroup.procs").read_text())
    folder.rmdir()


def test_a_real_quota_is_recorded_with_its_throttling(slow_cgroup, user):
    found, lost = measured(user, in_cgroup(slow_cgroup, user.wrapped(user.script(WORK, prelude=""))))
    assert user.latest().environment["host"]["cpu_limit"] == 0.4
    assert lost > 0.5 and found.throttled > 0.3
