"""Memory and CPU limits are found in both versions of cgroups."""

import pytest

from mldiag.agent.system.cgroup import find_cgroup, find_cpu_quota
from tests.support.agent_helpers import lay_out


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


def test_cgroup_v2_takes_the_tightest_limit_above_the_job_and_leaves_out_cache(tmp_path):
    lay_out(
        tmp_path,
        {
            "proc/cgroup": "0::/pod/job\n",
            "proc/mountinfo": f"35 24 0:30 / {tmp_path}/c\\040g rw shared:9 - cgroup2 cgroup2 rw\n",
            "c g/pod/job/memory.max": "max\n",
            "c g/pod/memory.max": "1000\n",
            "c g/pod/memory.current": "900\n",
            "c g/pod/memory.stat": "anon 500\ninactive_file 300\n",
            "c g/pod/memory.events": "oom 3\noom_kill 2\n",
        },
    )
    group = find_cgroup(tmp_path / "proc")
    assert (group.limit, group.used(), group.oom_kills()) == (1000, 600, 2)


@pytest.mark.parametrize(("written", "limit"), [("2000", 2000), ("9223372036854771712", None)])
def test_cgroup_v1_is_found_where_a_container_mounts_it(tmp_path, written, limit):
    lay_out(
        tmp_path,
        {
            "proc/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n",
            "proc/mountinfo": f"1 2 0:1 / {tmp_path}/unified rw - cgroup2 none rw\n"
            f"3 2 0:2 /docker/abc {tmp_path}/memory ro - cgroup cgroup rw,memory\n",
            "memory/memory.limit_in_bytes": written,
            "memory/memory.usage_in_bytes": "900",
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 100\n",
        },
    )
    group = find_cgroup(tmp_path / "proc")
    assert (group.limit, group.used()) == (limit, 800)
