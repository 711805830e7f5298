"""The machine's readings are summed up over the time in which a job trains."""

import pytest

from mldiag.agent.system.busy_threads import count_busy
from mldiag.agent.system.means import Means
from mldiag.agent.system.scheduling import ThreadTime
from mldiag.agent.system.usage import UseTracker
from mldiag.model.machine_use import THERMAL, GpuUse, MemoryUse
from mldiag.store.formats.records import Status, decode, encode


def track(readings, earlier=None):
    """Each reading is a step and the CPUs used in one second, or a step and a GPU's reading."""
    tracker = UseTracker(earlier)
    for at, (_, reading) in enumerate(readings):
        tracker.add(at, [reading] if isinstance(reading, GpuUse) else Means(1.0, {"cpus_used": reading}))
    return tracker.update(lambda at: readings[at][0])


def stored(use):
    return decode(Status, encode(Status("w", "0" * 16, "n", "a", "h", 0.0, 0.0, 1.0, machine=use))).machine


def test_imports_and_what_follows_the_last_step_are_left_out():
    use = track([(0, 8), (0, 8), (1, 8), (2, 1), (2, 3), (3, 2), (4, 8), (4, 8)])
    assert (use.cpus_used, use.seconds, use.in_steps) == (2, 3, True)


def test_a_job_without_steps_is_measured_whole():
    use = track([(0, 1), (0, 3)])
    assert (use.cpus_used, use.seconds, use.in_steps) == (2, 2, False)
    assert track([]) is None


def test_an_agent_that_resumes_goes_on_from_the_stored_status():
    first = UseTracker(track([(0, 8), (1, 8), (2, 1), (3, 1), (4, 1)]))
    first.memory = MemoryUse(8.0, "slurm", 1.0)
    earlier = stored(first.update(lambda _: 4))
    assert track([], earlier) == earlier
    use = track([(5, 4), (6, 4)], earlier)
    assert (use.cpus_used, use.seconds, use.memory) == (2, 3, earlier.memory)


def test_a_gpus_clocks_are_averaged_by_the_time_that_it_computed_at_them_also_after_resuming():
    def hot(mhz, busy):
        return GpuUse(0, seconds=1, busy=busy, peak_busy=busy, slowed={THERMAL: busy}, slowed_mhz=mhz)

    idle, cool = GpuUse(0, seconds=1, busy=0, usual_mhz=345), GpuUse(0, seconds=1, busy=1, usual_mhz=1700)
    earlier = stored(track([(0, each) for each in (idle, cool, hot(900, 1))]))
    (gpu,) = track([(0, hot(600, 0.5))], earlier).gpus
    assert (gpu.seconds, gpu.peak_busy, gpu.slowed) == (4, 1, {THERMAL: pytest.approx(1.5 / 4)})
    assert (gpu.slowed_mhz, gpu.usual_mhz) == pytest.approx((800, 1700))


def test_a_gpu_that_the_script_turns_out_not_to_have_chosen_is_forgotten():
    tracker = UseTracker(None)
    tracker.add(0, [GpuUse(0, seconds=1), GpuUse(1, seconds=1)])
    tracker.add(1, [GpuUse(1, seconds=1)])
    assert [(gpu.index, gpu.seconds) for gpu in tracker.update(int).gpus] == [(1, 2)]


@pytest.mark.parametrize(
    ("processes", "counts"),
    [  # each thread's name and running time, as real jobs had them
        ([[("python", 0.29), *[("python", 0.14)] * 7]], (8, 1)),
        ([[("python", 0.02), *[("tf_XLAEigen", 0.29)] * 2, *[("python", 0.2)] * 2]], (2, 1)),
        ([[("python", 0.6), ("python", 0.62), ("python", 0.16), ("python", 0.09)]], (2, 1)),
        ([[("python", 0.73), ("gloo_tcp_loop", 0.19), ("python", 0.01)]] * 2, (1, 2)),
        ([[("python", 0.87)] * 2, *[[("pt_data_worker", 0.1)]] * 2], (2, 1)),
        ([[("python", 0.01)], *[[("pt_data_worker", 0.24)]] * 8], (1, 8)),
        ([], (0, 0)),
    ],
)
def test_only_threads_and_processes_that_share_the_work_are_busy(processes, counts):
    names = {
        ThreadTime(f"/proc/{pid}/task/{number}", running, 0.0): name
        for pid, threads in enumerate(processes)
        for number, (name, running) in enumerate(threads)
    }
    assert count_busy(list(names), names.get) == counts
