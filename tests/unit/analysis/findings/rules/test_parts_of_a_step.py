"""The rules about input, Python, compiling, checkpoints, evaluations and slow ranks."""

import pytest

from mldiag.analysis.findings.explanation import explain
from mldiag.analysis.findings.measurements import HostUse, Measurements
from mldiag.model.machine_use import GpuUse, MachineUse
from mldiag.model.step_parts import Hotspot, Loader, Place
from tests.support.findings import findings, rank_time

DECODE = Place("/src/data.py", 41, "decode_image")


def host(ranks=(0,), seconds=100.0, outcome=None, **use):
    return [HostUse("node", list(ranks), seconds, MachineUse(**use), outcome)]


def test_a_slow_loader_on_one_rank_is_one_finding_with_the_place_the_rank_and_the_runs_numbers():
    waiting = [rank_time(rank, forward=39, communication=61) for rank in range(3)]
    hotspots = [Hotspot("input", DECODE, 6.0, busy=1.0)]
    slow = rank_time(3, forward=39, input=61, hotspots=hotspots, loader=Loader("torch", 0))
    (found,) = findings(*waiting, slow, hosts=host(range(4), cpus_idle=7.0))
    assert found.text == (
        "61% of a step waits for input, in decode_image (data.py:41), on rank 3. "
        "The loader has no workers and 7 CPUs are idle: set num_workers=2. Up to 2.6x faster."
    )
    assert (found.kind, found.share, found.rank, found.where) == ("input", pytest.approx(0.61), 3, DECODE)


@pytest.mark.parametrize(
    ("loader", "idle", "busy", "advice"),
    [
        (Loader("torch", 2), 12.0, 1.0, "has 2 workers and 12 CPUs are idle: set num_workers=8."),
        (Loader("torch", 2), 3.0, 1.0, "3 CPUs are idle: set num_workers=5."),
        (Loader("torch", 2), 0.1, 1.0, "no CPU is idle: do that work once before training"),
        (Loader("torch", 2), 0.1, 0.0, "mostly waits, as for storage: set num_workers=8."),
        (Loader("torch", 8, False, starting=6.0), 3.0, 1.0, "starting 8 workers for each epoch"),
        (Loader("torch", 0, iterable=True), 3.0, 1.0, "Split the IterableDataset by get_worker_info()"),
        (Loader("tf.data"), 3.0, 1.0, "num_parallel_calls"),
        (None, 3.0, 1.0, "in a DataLoader with workers, for which 3 CPUs are idle"),
    ],
)
def test_the_advice_on_input_follows_the_loader_and_the_machine(loader, idle, busy, advice):
    time = rank_time(input=75, forward=25, loader=loader, hotspots=[Hotspot("input", DECODE, 7.0, busy=busy)])
    assert advice in findings(time, hosts=host(cpus_idle=idle))[0].advice


def test_the_place_of_a_wait_is_in_the_workers_and_not_the_line_that_waits():
    hotspots = [
        Hotspot("input", Place("train.py", 9, "main"), 7.0),
        Hotspot("input", DECODE, 5.0, in_worker=True),
    ]
    assert findings(rank_time(input=70, forward=30, hotspots=hotspots))[0].where == DECODE


@pytest.mark.parametrize(
    ("time", "kinds"),
    [
        (rank_time(python=19, forward=81), []),
        (rank_time(python=21, forward=79), ["python"]),
        (rank_time(python=12, forward=88, device="gpu", device_idle=0.12), ["python"]),
        (rank_time(python=0.5, forward=0.1), []),
        (rank_time(python=25, forward=75, samples=20), []),
        (rank_time(python=90, compute=10, framework=None), []),
        (rank_time(python=60, forward=40, once={"python": 5.9}), []),
        (rank_time(input=3, forward=2, compile=95, once={"compile": 9.5}), ["input"]),
        (rank_time(compute=100, hidden={"python": 8.0}, device="gpu", device_idle=0.0), []),
        (rank_time(python=50, compute=50, device="tpu"), []),
        (rank_time(evaluation=15, compute=85, device="gpu", device_idle=0.0), []),
        (rank_time(input=22, checkpoint=40, evaluation=30, forward=8), ["checkpoint", "evaluation", "input"]),
    ],
)
def test_what_is_worth_a_finding(time, kinds):
    assert [each.kind for each in findings(time)] == kinds


def test_where_samples_cannot_see_the_gpu_its_own_idle_time_limits_the_share():
    time = rank_time(python=60, compute=40, framework="tensorflow")

    def with_gpu(busy):
        return explain(
            Measurements([time], (), host(gpus=[GpuUse(0, "a", "H100", busy=busy, peak_memory=1e9)]))
        )

    assert with_gpu(0.97).findings == []
    assert with_gpu(0.7).findings[0].share == pytest.approx(0.3)
    assert "cannot tell when this device computes" in with_gpu(0.7).notes[0]


def test_the_advice_on_checkpoints_says_how_much_rarer_they_should_be():
    (found,) = findings(rank_time(checkpoint=50, forward=50, occurrences={"checkpoint": 5}))
    assert found.advice.startswith("Save 19 times less often to bring that to 5%")
    assert "A checkpoint takes 1 s, and comes about every 20 steps." in found.evidence


@pytest.mark.parametrize(
    ("seconds", "outcome", "shares"), [(90, "succeeded", [0.45]), (90, None, []), (30, "succeeded", [])]
)
def test_compiling_once_is_a_finding_only_if_it_is_long_and_much_of_a_whole_run(seconds, outcome, shares):
    time = rank_time(compute=10, framework="jax", first_compile=seconds)
    assert [each.share for each in findings(time, hosts=host(seconds=200, outcome=outcome))] == shares


def test_a_rank_that_computes_for_longer_is_the_straggler_and_the_wait_is_not_communication():
    fast = [rank_time(rank, forward=20, backward=30, communication=50) for rank in (0, 2)]
    (found,) = findings(fast[0], rank_time(1, forward=40, backward=55, communication=5), fast[1])
    assert (found.kind, found.rank, found.share) == ("straggler", 1, pytest.approx(0.45))
    assert "spends 45 ms more on computing" in found.summary


def test_waiting_for_a_rank_that_was_being_profiled_makes_no_straggler():
    assert findings(rank_time(0, forward=50), rank_time(1, forward=50, communication=40)) == []


def test_without_all_ranks_a_wait_is_not_called_communication():
    found = explain(Measurements([rank_time(0, forward=5, communication=95, world=2)]))
    assert (found.findings, found.notes) == ([], ["1 of 2 ranks gave no samples, and are left out."])


def test_another_loaders_workers_are_not_blamed_for_one_without_any():
    other = Hotspot("input", Place("held_out.py", 9, "read"), 9.0, in_worker=True)
    time = rank_time(
        input=70, forward=30, loader=Loader("torch", 0), hotspots=[other, Hotspot("input", DECODE, 7.0)]
    )
    assert findings(time)[0].where == DECODE


@pytest.mark.parametrize(
    ("calls", "doing"),
    [
        ("ray's report", "calling ray's report"),
        ("numpy's roll", "in your own Python"),
        (None, "in your own Python"),
    ],
)
def test_time_in_a_library_is_not_called_the_users_python(calls, doing):
    (found,) = findings(rank_time(python=90, forward=10, hotspots=[Hotspot("python", DECODE, 9.0, calls)]))
    assert found.summary == f"90% of a step is spent {doing}, in decode_image (data.py:41)."


@pytest.mark.parametrize("once", [{"occurrences": {"compile": 1}}, {"once": {"compile": 2.9}}])
def test_a_large_part_that_held_up_one_step_is_no_finding_and_a_note_says_why(once):
    found = explain(Measurements([rank_time(compute=10, compile=30, **once)]))
    assert found.findings == []
    assert found.notes == ['"compiling" mostly held up a single step, so its share falls in a longer run.']


def test_a_part_that_is_small_or_also_recurs_gets_no_such_note():
    for time in (
        rank_time(compute=10, compile=1, occurrences={"compile": 1}),
        rank_time(compute=10, compile=30, once={"compile": 1.0}),
    ):
        assert explain(Measurements([time])).notes == []
