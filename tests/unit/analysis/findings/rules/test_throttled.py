"""A CPU limit and too many threads, from the figures that real jobs had on two CPUs."""

import pytest

from mldiag.analysis.findings.measurements import HostUse
from mldiag.model.machine_use import GpuUse, MachineUse
from mldiag.model.step_parts import Loader
from tests.support.findings import findings, rank_time


def host(used, waiting, *, name="a", ranks=(0,), outcome="succeeded", **given):
    usual = {"cpus": 2, "cpus_allowed": 2, "seconds": 60, "in_steps": True, "pool_threads": 1}
    use = MachineUse(**{**usual, "busy_processes": 1, **given}, cpus_used=used, threads_waiting=waiting)
    return HostUse(name, ranks, 70, use, outcome)


def limited(**given):
    return host(0.5, 0.5, **{"cpus": 0.5, "cpus_throttled": 0.55, "busiest_thread": 0.5, **given})


def found(*hosts, **given):
    times = [rank_time(rank, compute=20, **given) for each in hosts for rank in each.ranks]
    return [each for each in findings(*times, hosts=hosts) if each.source == "machine"]


@pytest.mark.parametrize(
    ("used", "waiting", "throttled", "busiest", "others", "gain"),
    [
        (0.5, 0.49, 0.55, 0.49, 0.81, 0.51),  # one thread
        (0.13, 0.45, 0.4, 0.12, 1.85, 0.36),  # that also sleeps
        (0.99, 0.99, 0.84, 0.51, 0.99, 0.49),  # PyTorch
        (1.02, 1.05, 0.84, 0.46, 0.98, 0.47),  # with loader workers
        (0.71, 1.24, 0.79, 0.31, 1.28, 0.53),  # JAX
    ],
)
def test_the_share_is_what_lifting_the_limit_gained(used, waiting, throttled, busiest, others, gain):
    use = {"cpus_throttled": throttled, "busiest_thread": busiest, "cpus_of_others": others}
    (finding,) = found(host(used, waiting, cpus=used, **use))
    assert (finding.kind, finding.share) == ("throttled", pytest.approx(gain, abs=0.1))


def test_a_pod_whose_threads_are_counted_from_the_nodes_cpus():
    use = {"cpus": 4, "cpus_allowed": 64, "cpus_throttled": 28, "busiest_thread": 0.125, "pool_threads": 32}
    assert [each.text for each in found(host(4, 28, **use))] == [
        "88% of a step is lost to a cgroup's limit of 4 CPUs. Raise the limit to 32 CPUs, or remove it. If "
        "it must stay, set OMP_NUM_THREADS=4 or torch.set_num_threads(4), since 32 threads are too many for "
        "it. Up to 8.0x faster."
    ]


def test_stops_that_delay_only_others_or_that_a_device_hides_cost_nothing():
    assert found(host(0.3, 0.01, cpus=1, cpus_throttled=0.8, busiest_thread=0.3)) == []
    assert found(limited(), device="gpu", device_idle=0.03) == []
    assert found(limited(), device="tpu") == []
    assert found(limited(gpus=[GpuUse(0, busy=0.99, peak_memory=1e9)]), device="gpu") == []
    assert found(limited(), device="gpu", device_idle=0.2)[0].share == 0.2


def test_a_job_without_steps_is_judged_only_when_it_is_past_its_imports():
    assert found(limited(in_steps=False, seconds=20, outcome=None)) == []
    assert found(limited(in_steps=False, seconds=2)) == []
    assert found(limited(in_steps=False, seconds=20))[0].summary.startswith("50% of the run")


def test_the_worst_of_several_hosts_is_named():
    well, worst = host(1, 0), limited(name="c", ranks=[2])
    (finding,) = found(well, worst)
    assert (finding.summary.endswith("0.5 CPUs, on c."), finding.rank) == (True, 2)
    (finding,) = found(well, limited(name="b", ranks=[1], cpus_throttled=0.2), worst)
    assert (finding.share, finding.rank, finding.evidence[-1]) == (0.5, None, "The same was found on b.")


@pytest.mark.parametrize(
    ("machine", "given", "text"),
    [
        (host(1.3, 2.5, pool_threads=8), {}, "8 busy threads compete for 2 CPUs. Set OMP_NUM_THREADS=2 or"),
        (host(1.9, 4, pool_threads=8), {"framework": "tensorflow"}, "Set TF_NUM_INTRAOP_THREADS=2"),
        (
            host(2, 2, ranks=[0, 1], pool_threads=2, busy_processes=2),
            {},
            "2 ranks with 2 busy threads each compete for 2 CPUs. Set OMP_NUM_THREADS=1",
        ),
        (host(0.3, 3, busy_processes=5.4), {"loader": Loader("torch", 8)}, "Lower num_workers from 8 to 2"),
        (host(2, 6, ranks=range(8), busy_processes=8), {}, "Start at most 2 ranks"),
    ],
)
def test_more_busy_threads_than_cpus(machine, given, text):
    (finding,) = found(machine, **given)
    assert (finding.kind, finding.share) == ("throttled", None)
    assert text in finding.text


@pytest.mark.parametrize(
    ("machine", "framework"),
    [
        (host(0.3, 2.9, pool_threads=2, cpus_of_others=1.7), "jax"),
        (host(0.4, 3.5, pool_threads=4, cpus_of_others=1.6), "tensorflow"),
        (host(0.7, 3.2, pool_threads=2, busy_processes=3, cpus_of_others=1.3), "torch"),
        (host(0.6, 2.6, ranks=[0, 1], busy_processes=2, cpus_of_others=1.4), "torch"),
        (host(0.5, 0.3, pool_threads=16, busy_processes=8), "torch"),  # they mostly sleep
    ],
)
def test_default_jobs_on_a_busy_machine_are_healthy(machine, framework):
    assert found(machine, framework=framework) == []
