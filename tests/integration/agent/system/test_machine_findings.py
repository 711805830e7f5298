"""Real jobs under real limits get the findings about their machine."""

import os

import psutil
import pytest

from mldiag.analysis.findings.stored import explain_run
from tests.support.limits import in_cgroup, new_cgroup

GIB = 2**30
# It trains until its stored status has enough seconds of steps, however busy the machine is.
TRAINS = """
    import json, pathlib
    status = pathlib.Path(os.environ["MLDIAG_RUN_SPOOL"], "status.json")
    def measured():
        machine = json.loads(status.read_text())["machine"] if status.exists() else None
        return machine["seconds"] if machine and machine["in_steps"] else 0
    for _ in mldiag.steps(range(10**6)):
        step()
        if measured() > {}: break
"""


def machine_findings(user):
    return [finding for finding in explain_run(user.latest()).findings if finding.source == "machine"]


def test_a_cpu_limit_that_stops_the_job(user):
    with new_cgroup("cpu") as group:
        (group / "cpu.cfs_quota_us").write_text("100000")
        lowers = f"""
            open("{group}/cpu.cfs_quota_us", "w").write("3000")
            def step(): sum(range(20_000))
        """
        lifts = f'open("{group}/cpu.cfs_quota_us", "w").write("100000")'
        user.run(in_cgroup(group, user.script(lowers, TRAINS.format(2), lifts)))
    (finding,) = machine_findings(user)
    assert finding.kind == "throttled"
    assert "of a step is lost to a cgroup's limit of 0.03 CPUs. Raise the limit to" in finding.text


def test_eight_threads_on_one_cpu(user):
    threads = """
        import concurrent.futures, hashlib
        pool, data = concurrent.futures.ThreadPoolExecutor(8), bytes(2**22)
        def step(): list(pool.map(hashlib.sha512, [data] * 16))
    """
    cpu = str(min(os.sched_getaffinity(0)))
    user.run(["taskset", "-c", cpu, *user.script(threads, TRAINS.format(1.5))])
    (finding,) = machine_findings(user)
    assert "busy threads compete for 1 CPU. Set OMP_NUM_THREADS=1" in finding.text


def test_a_container_with_far_more_memory_than_its_job_uses(small_cgroup, user):
    if psutil.virtual_memory().total < 4 * GIB:
        pytest.skip("this machine has too little memory")
    (small_cgroup / "memory.limit_in_bytes").write_text(str(3 * GIB))
    script = user.script("held = b'x' * 200 * 2**20", "def step(): time.sleep(0.05)", TRAINS.format(10))
    user.call(in_cgroup(small_cgroup, user.wrapped(script)))
    (finding,) = machine_findings(user)
    assert finding.summary.startswith("The job has 3.0 GiB of memory, and has used at most")
    assert finding.advice == "Lower the container's memory limit to 1 GiB."
    run = user.latest()
    use = run.writers(run.attempt().id)[0].machine
    assert use.memory.peak > 200 * 2**20
    assert use.cpus_used + use.cpus_idle <= use.cpus + 0.01
