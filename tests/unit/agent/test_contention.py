"""What the agent records of the machine, against what the job has measured itself."""

import math
import os
import sys
from pathlib import Path

import pytest

from mldiag.agent.system.cgroup import find_cpu_quota
from mldiag.agent.system.contention import CpuUsage, delay_of
from mldiag.analysis.performance.machine import read_machine
from tests.integration.agent.test_system_metrics import lay_out
from tests.support.limits import in_cgroup
from tests.support.user import wait_for

WORK = """
    import time
    began, used = time.time(), time.process_time()
    while time.time() < began + 2.5:
        sum(range(10_000))
    print(began, time.time(), time.process_time() - used)
"""


@pytest.mark.parametrize(
    ("usage", "delay"),
    [  # running, waiting, one thread's most of both and of running, stolen, others, CPUs, quota
        ((0.5, 0.5, 1, 0.5, 0, 1.5, 2, math.inf), 0.5),  # shares its CPU
        ((0.5, 0.9, 1, 0.5, 0, 1.5, 2, math.inf), 0.5),  # and so does a thread that hardly runs
        ((0.7, 0, 0.7, 0.7, 0.3, 0.3, 2, math.inf), 0.3),  # steal
        ((0.01, 0.02, 0.03, 0.01, 0, 2, 2, math.inf), 0.02),  # sleeps
        ((2, 6, 1, 0.25, 0, 0, 2, math.inf), 0),  # its own eight workers
        ((1, 3, 0.5, 0.125, 0, 0, 2, math.inf), 0),  # the same in bursts
        ((1.6, 6.4, 1, 0.2, 0, 0.4, 2, math.inf), 0.2),  # and two of others
        ((0.5, 0.5, 1, 0.5, 0, 30, 64, 0.5), 0),  # its own quota, on a busy host
        ((0.25, 0.75, 1, 0.25, 0, 0.25, 64, 0.5), 0.5),  # a neighbour uses half of the quota
    ],
)
def test_only_what_others_take_from_the_job_is_a_delay(usage, delay):
    assert delay_of(CpuUsage(1.0, *usage))[0] == pytest.approx(delay)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/cgroup": "0::/pod/job\n",
            "v2/pod/job/cpu.max": "max 100000\n",
            "v2/pod/cpu.max": "150000 100000\n",
        }
        | {"v2/pod/cpu.stat": "usage_usec 9\nnr_throttled 4\nthrottled_usec 2500000\n"},
        {"proc/cgroup": "3:cpu,cpuacct:/job\n0::/\n", "v1/job/cpu.stat": "throttled_time 2500000000\n"}
        | {"v1/job/cpu.cfs_quota_us": "75000\n", "v1/job/cpu.cfs_period_us": "50000\n"}
        | {"v1/cpu.cfs_quota_us": "-1\n", "v1/cpu.cfs_period_us": "100000\n"},
    ],
    ids=["v2", "v1"],
)
def test_a_cgroups_quota_and_throttling(tmp_path, files):
    mounts = f"1 2 0:1 / {tmp_path}/v2 rw - cgroup2 none rw\n"
    mounts += f"3 2 0:2 / {tmp_path}/v1 rw - cgroup none rw,cpu,cpuacct\n"
    lay_out(tmp_path, {**files, "proc/mountinfo": mounts})
    quota = find_cpu_quota(tmp_path / "proc")
    assert (quota.cpus, quota.throttled_seconds()) == (1.5, 2.5)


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
