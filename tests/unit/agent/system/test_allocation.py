"""Memory and GPUs count as the job's only if they were set aside for it alone."""

import os
import time
from types import SimpleNamespace

import pytest

from mldiag.agent.system import allocation
from mldiag.agent.system.allocation import MemoryRequest, gpus_allocated_by
from mldiag.model.machine_use import MemoryUse
from mldiag.probe.cgroups import MemoryCgroup
from tests.support.agent_helpers import lay_out

GIB = 2**30
AGENT, JOB, LAUNCHER, NEIGHBOUR = os.getpid(), 4_000_001, 4_000_002, 4_000_003
POD = {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
SAMPLE = {"host/memory_total_bytes": 64 * GIB, "host/memory_used_bytes": GIB, "process/memory_bytes": GIB}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Lays out a cgroup v2, with the job and other processes that are older by some seconds."""

    def make(older, limit=32 * GIB):
        def process(pid):
            began, parents = 1e6 - older.get(pid, 0), [SimpleNamespace(pid=LAUNCHER)]
            return SimpleNamespace(create_time=lambda: began, parents=lambda: parents)

        files = {"cgroup.procs": f"{AGENT}\n{JOB}\n", "below/cgroup.procs": "\n".join(map(str, older))}
        files |= {"memory.current": str(5 * GIB), "memory.peak": str(7 * GIB)}
        lay_out(tmp_path, files | {"memory.stat": f"inactive_file {3 * GIB}\nactive_file {GIB}\n"})
        monkeypatch.setattr(allocation, "psutil", SimpleNamespace(Process=process, Error=LookupError))
        monkeypatch.setattr(allocation, "find_cgroup", lambda _: MemoryCgroup(str(tmp_path), False, limit))
        monkeypatch.setattr(allocation, "_SECONDS_TO_SETTLE", 0.0)
        monkeypatch.setattr(allocation, "_GKE_DRIVER", str(tmp_path / "driver"))

    return make


@pytest.mark.parametrize(
    ("older", "variables", "source"),
    [
        ({LAUNCHER: 1}, {}, "container"),
        ({LAUNCHER: 120}, POD, "kubernetes"),  # it has installed packages
        ({LAUNCHER: 120}, {}, None),  # a shell in a sandbox
        ({LAUNCHER: 7200}, POD, None),  # a notebook's server
        ({LAUNCHER: 120, NEIGHBOUR: 110}, POD, None),  # a worker with several slots
        ({0: 0}, POD, None),  # another container's process
    ],
)
def test_a_limit_is_the_jobs_if_its_cgroup_was_made_for_it(container, older, variables, source):
    container(older)
    expected = source and MemoryUse(32 * GIB, source, 3 * GIB)
    assert MemoryRequest(JOB, variables, None).update(SAMPLE) == expected


@pytest.mark.parametrize("limit", [None, 62 * GIB])
def test_the_machines_whole_memory_is_no_request(container, limit):
    container({}, limit)
    assert MemoryRequest(JOB, POD, None).update(SAMPLE) is None


@pytest.mark.parametrize(
    ("variables", "age", "gib"),
    [
        ({"SLURM_MEM_PER_NODE": "16384"}, 0, 16),
        ({"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "4"}, 0, 8),
        ({"SLURM_MEM_PER_NODE": "16384"}, 7200, None),
        ({"SLURM_MEM_PER_NODE": "a lot"}, 0, None),
    ],
)
def test_slurms_request_counts_without_a_cgroup_and_so_does_what_srun_starts(container, variables, age, gib):
    container({}, None)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_START_TIME": str(int(time.time()) - age), **variables}
    request = MemoryRequest(JOB, slurm, None)
    request.update(SAMPLE)
    use = request.update(SAMPLE | {"host/memory_used_bytes": 6 * GIB})
    assert use == (gib and MemoryUse(gib * GIB, "slurm", 5 * GIB))


def test_an_agent_that_resumes_keeps_the_request_and_the_peak(container):
    container({LAUNCHER: 7200})
    earlier = MemoryUse(32 * GIB, "container", 9 * GIB)
    assert MemoryRequest(JOB, {}, earlier).update(SAMPLE) == earlier


@pytest.mark.parametrize(
    ("variables", "older", "source"),
    [
        ({}, {}, None),
        ({"SLURM_JOB_ID": "7"}, {}, None),
        ({"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0"}, {}, "slurm"),
        ({**POD, "NVIDIA_VISIBLE_DEVICES": "GPU-a"}, {}, "kubernetes"),
        ({**POD, "NVIDIA_VISIBLE_DEVICES": "void"}, {}, "kubernetes"),
        ({**POD, "NVIDIA_VISIBLE_DEVICES": "all"}, {}, None),
        ({**POD, "NVIDIA_VISIBLE_DEVICES": "GPU-a"}, {NEIGHBOUR: 60}, None),
        ({"NVIDIA_VISIBLE_DEVICES": "0"}, {}, "container"),
        ({"CLOUD_ML_JOB_ID": "7"}, {}, "vertex"),
    ],
)
def test_gpus_are_allocated_only_if_someone_gave_them_to_this_job(container, variables, older, source):
    container(older)
    assert gpus_allocated_by(JOB, variables) == source
