"""How free memory is measured, and when a capture reaches its budget."""

from types import SimpleNamespace

import pytest

from mldiag.model.profile_options import ProfileOptions
from mldiag.probe.capture import memory_budget
from mldiag.probe.capture.memory import FreeMemory

MIB = 2**20


def test_free_memory_is_the_least_under_any_limit_of_cgroup_v2_and_cached_files_are_free(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 9 kB\nMemAvailable: 2 kB\n",
        "proc/self/cgroup": "0::/pod/job\n",
        "proc/self/mountinfo": f"35 24 0:30 / {tmp_path}/groups rw shared:9 - cgroup2 cgroup2 rw\n",
        "groups/memory.max": "max\n",
        "groups/pod/memory.max": "2000\n",
        "groups/pod/memory.current": "1900\n",
        "groups/pod/memory.stat": "anon 1600\nactive_file 100\ninactive_file 200\n",
        "groups/pod/job/memory.max": "1000\n",
        "groups/pod/job/memory.current": "100\n",
        "groups/pod/job/memory.stat": "anon 100\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    free = FreeMemory(str(tmp_path / "proc"))
    assert free.measure() == 400
    (tmp_path / "proc/meminfo").write_text("MemAvailable: 0 kB\n")
    assert free.measure() == 0


@pytest.mark.parametrize(("buffer_every", "steps"), [(4, 24), (1000, None)])
def test_buffers_that_last_several_steps_count_and_one_large_allocation_does_not(
    monkeypatch, buffer_every, steps
):
    job = SimpleNamespace(step=0)

    def used():
        return 4 * MIB * (job.step // buffer_every) + 500 * MIB * (buffer_every > 99 and job.step > 5)

    monkeypatch.setattr(memory_budget, "monotonic", lambda: job.step)
    monkeypatch.setattr(memory_budget.memory, "resident_bytes", used)
    monkeypatch.setattr(memory_budget.memory, "allocated_bytes", used)
    cuda = SimpleNamespace(
        counted_memory=int, uncounted_limit=lambda: 128 * MIB, buffer_bytes=lambda: 4 * MIB
    )
    budget = memory_budget.MemoryBudget(cuda, ProfileOptions(max_memory=200 * MIB))
    budget.step_began()

    def ends_at(step):
        job.step = step
        return budget.check_after_step()

    assert next(filter(ends_at, range(1, 60)), None) == steps
