"""Memory that was requested and not used. GPUs are in tests/unit/agent/system/test_gpu_findings.py."""

import pytest

from mldiag.analysis.findings.measurements import HostUse
from mldiag.model.machine_use import MachineUse, MemoryUse
from tests.support.findings import findings

GIB = 2**30


def found(requested=64, peak=3, source="kubernetes", seconds=600, outcome="succeeded"):
    use = MachineUse(seconds=seconds, in_steps=True, memory=MemoryUse(requested * GIB, source, peak * GIB))
    return findings(hosts=[HostUse("a", [0], seconds, use, outcome)])


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("kubernetes", "Set the container's memory request and limit to 5Gi."),
        ("slurm", "Request --mem=5G."),
        ("container", "Lower the container's memory limit to 5 GiB."),
    ],
)
def test_memory_far_above_the_peak(source, advice):
    (finding,) = found(source=source)
    assert finding.text == f"The job has 64.0 GiB of memory, and has used at most 3.0 GiB. {advice}"
    assert (finding.kind, finding.share, finding.source) == ("unused_resources", None, "machine")


@pytest.mark.parametrize(
    "job",
    [
        {"peak": 20},
        {"requested": 2, "peak": 0.1},
        {"seconds": 3},
        {"outcome": "failed"},
        {"outcome": "cancelled"},
        {"outcome": None},
    ],
)
def test_ordinary_headroom_and_a_job_that_may_not_have_reached_its_peak_get_none(job):
    assert found(**job) == []


def test_a_job_that_has_trained_for_long_need_not_end_first():
    assert found(outcome=None, seconds=3600)
