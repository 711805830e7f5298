"""Comparisons of made-up stored runs, whose true difference is known."""

import math
import random

import pytest

import mldiag
from mldiag.analysis.performance.changes import changes_between, summarize_changes
from mldiag.analysis.performance.ratio import ratio_of, verdict_of
from mldiag.store.formats.records import Info, RankSpeed
from tests.support.in_process_cli import user as user
from tests.support.timelines import EPOCH, Timeline, noisy

MACHINE = {"host": {"cpus": 8, "memory_bytes": 2**35}, "flags": {}, "devices": []}


def compared(user, base, run, **fields):
    base(Timeline(user.store, "base")).end()
    run(Timeline(user.store, "run", **fields)).end()
    return mldiag.compare("base", "run")


@pytest.mark.parametrize(
    ("seconds", "verdict"), [(0.123, "slower"), (0.1, "same"), (0.102, "same"), (0.08, "faster")]
)
def test_the_verdict_and_its_interval(user, seconds, verdict):
    found = compared(user, lambda t: t.steps(noisy(0.1)), lambda t: t.steps(noisy(seconds, seed=1)))
    assert found.verdict == verdict
    assert found.interval[0] < seconds / 0.1 < found.interval[1] < 1.05 * found.interval[0]


def test_a_change_that_rounds_to_nothing_has_no_minus(user):
    found = compared(user, lambda t: t.steps([0.1] * 300), lambda t: t.steps([0.09999] * 300))
    assert found.step_time_ratio < 1 and found.summary == "same step time (+0.0%)"
    assert "-0.0%" not in user.mldiag("compare", "base", "run", "--fail-if-slower", "10%").stdout
    Timeline(user.store, "near").steps([0.1 - 1e-8] * 300).end()
    assert "other 100 ms 100 ms 0 " in " ".join(user.mldiag("compare", "base", "near").stdout.split())


@pytest.mark.parametrize("count", [0, 1, 12])
def test_few_steps_are_too_little_data(user, count):
    found = compared(user, lambda t: t.steps(noisy(0.1)), lambda t: t.steps([0.5] * count))
    assert (found.verdict, found.step_time_ratio) == ("too_little_data", None)
    assert any("but needs 10" in note for note in found.notes)


def test_warm_up_profiles_evaluations_and_checkpoints_are_left_out(user):
    def run(timeline):
        timeline.steps([9.0, 0.3, 0.3]).steps([0.1] * 50).profiled([0.3] * 10, [{"mm": 0.1}])
        timeline.phase("checkpoint", 4).steps([0.3]).steps([0.1] * 50)
        timeline.steps([0.2] * 20)._row("timing", "phase/eval", 4.0)  # steps of its own
        return timeline.steps([0.1] * 20).steps([3.0]).steps([0.1] * 50)  # an evaluation that nobody marked

    assert compared(user, lambda t: t.steps([0.1] * 100), run).step_time_ratio == pytest.approx(1)


def test_a_stall_that_keeps_coming_back_counts(user):
    found = compared(user, lambda t: t.steps([0.1] * 200), lambda t: t.steps([0.1, 0.1, 0.1, 0.9] * 50))
    assert (found.verdict, found.step_time_ratio) == ("slower", pytest.approx(3))


def test_a_host_that_runs_ahead_of_its_device_is_timed_by_the_steps_in_which_it_waits(user):
    info = Info(environment={"devices": [{"kind": "gpu", "name": "X"}]})
    for name, wait in (("base", 2.0), ("run", 3.0)):
        Timeline(user.store, name, info=info).steps(([0.001] * 19 + [wait]) * 105).end()
    assert mldiag.compare("base", "run").step_time_ratio == pytest.approx(1.5, abs=0.01)


def test_a_point_of_many_steps_counts_for_all_of_them(user):
    found = compared(
        user, lambda t: t.steps([0.1] * 500), lambda t: t.steps([0.2] * 50, every=10, timed="device")
    )
    assert (found.step_time_ratio, found.run.steps_compared) == (pytest.approx(2), 440)
    assert not found.comparable and "host-timed, and the run's device-timed" in found.notes[0]


def test_the_interval_covers_the_true_ratio_although_steps_are_correlated():
    def run(chance):
        level, points = 0.0, []
        for _ in range(1000):
            level = 0.97 * level + chance.gauss(0, 0.02)
            points.append((math.exp(level + chance.gauss(0, 0.1)), 1))
        return points

    chance = random.Random(0)
    ratios = [ratio_of(run(chance), run(chance)) for _ in range(200)]
    assert sum(ratio.low < 1 < ratio.high for ratio in ratios) >= 186


def test_a_trend_that_both_runs_share_is_not_noise_and_wild_noise_is_too_little_data():
    base, run = ([(factor * (1 + step / 20), 1) for step in range(200)] for factor in (1, 1.05))
    assert verdict_of(ratio_of(base, run)) == "slower"
    assert verdict_of(ratio_of([(1, 1)] * 10, [(0.1, 1), (2.2, 1)] * 5)) == "too_little_data"


@pytest.mark.parametrize("course", [lambda step: 1 + (step > 100), lambda step: 1 + step / 100])
def test_a_slowdown_that_sets_in_or_grows_during_the_run_is_not_noise(course):
    base, run = noisy(0.1), [seconds * course(step) for step, seconds in enumerate(noisy(0.1, seed=1))]
    assert ratio_of([(each, 1) for each in base], [(each, 1) for each in run]).low > 1.15


def test_a_rare_stall_counts_when_it_is_new_and_adds_up(user):
    found = compared(user, lambda t: t.steps([0.1] * 1000), lambda t: t.steps(([0.1] * 49 + [2.1]) * 20))
    assert (found.verdict, found.step_time_ratio) == ("slower", pytest.approx(1.4))


def parts_of(found):
    return {part.name: pytest.approx(part.run, abs=1e-5) for part in found.step_parts if part.run > 1e-5}


@pytest.mark.parametrize(
    ("recorded", "parts"), [(0.13, {"input": 0.03, "other": 0.1}), (0.1, {"other": 0.1})]
)
def test_a_recorded_step_time_holds_one_steps_input_wait_or_none(user, recorded, parts):
    def run(timeline):
        for _ in range(30):
            timeline.steps([0.1] * 10, waiting=0.03)._row("user", "step_time", recorded)
        return timeline

    assert parts_of(compared(user, lambda t: t.steps([0.1] * 100), run)) == parts


def test_a_phase_that_loads_data_is_input_wait_and_part_of_the_step(user):
    def run(timeline):
        for _ in range(100):
            timeline.phase("load_data", 0.03).steps([0.1])
        return timeline

    found = compared(user, lambda t: t.steps([0.1] * 100), run)
    assert (found.verdict, parts_of(found)) == ("slower", {"input": 0.03, "other": 0.1})
    assert found.run.goodput.parts["input_wait"] == pytest.approx(3, abs=0.01)


def test_of_several_attempts_the_last_that_trained_is_compared(user):
    Timeline(user.store, "base").steps([0.1] * 100).end()
    for number, (seconds, count, memory) in enumerate([(0.3, 100, 900), (0.1, 20, 100), (0.3, 0, 5)]):
        fields = {"attempt": f"a{number}", "at": EPOCH + 100 * number, "peak_memory": {"host": memory}}
        Timeline(user.store, "run", **fields).steps([seconds] * count).end(
            **{"loss": number} if count else {}
        )
    found = mldiag.compare("base", "run")
    assert (found.verdict, found.run.peak_memory, found.metrics[0].run) == ("same", {"host": 100}, 1)


def loop(seconds, *ranks, profiled=None, device="cpu", **more):
    traced = [profiled or seconds] * 5
    steady = [seconds] * 100
    return lambda t: t.steps(steady, **more).profiled(traced, ranks, device).steps(steady, **more)


HEALTHY = {"mm": 0.06, "norm": 0.02, "wait": 0.01}


@pytest.mark.parametrize(
    ("run", "kind", "name"),
    [
        (loop(0.13, {**HEALTHY, "norm": 0.05}), "operation", "norm"),
        (loop(0.13, {**HEALTHY, "sort": 0.03}), "operation", "sort"),
        (loop(0.07, {**HEALTHY, "mm": 0.03}), "operation", "mm"),
        (loop(0.14, {**HEALTHY, "mm": 0.09, "norm": 0.03}), "compute", None),
        (loop(0.13, {**HEALTHY, "wait": 0.04}, {**HEALTHY, "wait": 0.04}), "communication", None),
        (loop(0.13, {**HEALTHY, "wait": 0.04}, {**HEALTHY, "mm": 0.09}), "slow_rank", "1"),
        (loop(0.13, {**HEALTHY, "mm": 0.09}, {**HEALTHY, "wait": 0.04}), "slow_rank", "0"),
        (loop(0.1, HEALTHY, waiting=0.03), "input", None),
        (loop(0.1, HEALTHY, compiling=0.03), "compile", None),
        (loop(0.13, HEALTHY), "other", None),
    ],
)
def test_the_cause_comes_first_and_the_parts_add_up(user, run, kind, name):
    found = compared(user, loop(0.1, HEALTHY, HEALTHY), run)
    assert (found.causes[0].kind, found.causes[0].name) == (kind, name)
    assert found.causes[0].seconds == pytest.approx(found.run.rates.step_time - 0.1)
    assert sum(part.run for part in found.step_parts) == pytest.approx(found.run.rates.step_time)


@pytest.mark.parametrize(("seconds", "order"), [(0.11, ["restart", "other"]), (0.5, ["other", "restart"])])
def test_a_restart_comes_before_slower_steps_if_it_cost_more(user, seconds, order):
    Timeline(user.store, "base").steps([0.1] * 100).end()
    Timeline(user.store, "run", attempt="a0").steps([0.1] * 80).end("failed")
    Timeline(user.store, "run", attempt="a1", at=EPOCH + 10).steps([seconds] * 100).end()
    found = mldiag.compare("base", "run")
    assert [cause.kind for cause in found.causes] == order
    assert "mostly in work that" in found.summary and "more in 1 restart" in found.summary


def test_the_first_run_of_a_program_that_was_compiled_again_counts_as_compiling(user):
    def run(timeline):
        timeline.steps([0.1] * 100)
        for _ in range(100):
            timeline.steps([0.1] * 9).steps([0.3], compiling=0.2)
        return timeline

    assert parts_of(compared(user, lambda t: t.steps([0.1] * 100), run)) == {"compile": 0.04, "other": 0.1}


def test_a_profilers_own_cost_is_not_taken_for_slower_compute(user):
    found = compared(user, loop(0.1, {"mm": 0.15}, profiled=0.15), loop(0.2, {"mm": 0.15}, profiled=0.25))
    assert [cause.kind for cause in found.causes] == ["other"]


def test_a_disturbed_capture_in_the_base_does_not_shrink_the_runs_operations(user):
    found = compared(user, loop(0.1, {"mm": 0.3}, profiled=0.3), loop(0.7, {"mm": 0.1, "sort": 0.6}))
    assert [(cause.name, cause.seconds) for cause in found.causes] == [("sort", pytest.approx(0.6))]


@pytest.mark.parametrize(
    ("device", "base", "run", "other"),
    [  # a step, a profiled step, and the operations in that
        ("cpu", (0.151, 0.195, 0.183), (0.166, 0.186, 0.174), 0),  # a slower operation, a quicker capture
        ("cpu", (0.218, 0.288, 0.268), (0.255, 0.388, 0.302), 0.037),  # slower Python, a slower capture
        ("cpu", (0.1, 0.1, 0.09), (0.12, 0.12, 0.06), 0.05),  # slower Python, quicker operations
        ("cpu", (0.1, 0.1, 0.09), (0.12, 0.3, 0.09), 0.02),  # a stall between the profiled operations
        ("gpu", (0.1, 0.15, 0.095), (0.13, 0.15, 0.125), 0),  # the profiled host hides slower kernels
        ("gpu", (0.1, 0.15, 0.095), (0.13, 0.2, 0.095), 0.03),
    ],
)
def test_noise_in_a_capture_does_not_move_time_in_or_out_of_operations(user, device, base, run, other):
    loops = (loop(step, {"mm": busy}, profiled=traced, device=device) for step, traced, busy in (base, run))
    changes = {part.name: part.change for part in compared(user, *loops).step_parts}
    assert changes == pytest.approx({"other": other, "compute": run[0] - base[0] - other}, abs=1e-6)


def test_without_profiles_the_samples_of_waiting_name_the_slow_rank(user):
    paces = [RankSpeed(rank, 200, 0.2, 0.02 if rank == 2 else 0.6) for rank in range(4)]
    found = compared(user, lambda t: t.steps([0.1] * 50), lambda t: t.steps([0.2] * 50), paces=paces)
    assert found.summary == "step time +100%, mostly in waiting for rank 2"


def test_the_summary_names_the_operation_and_the_package(user):
    for name, version, run in (
        ("base", "0.9", loop(0.1, HEALTHY)),
        ("run", "1.0", loop(0.123, {**HEALTHY, "mm": 0.083})),
    ):
        info = Info(environment={**MACHINE, "packages": {"absl-py": version, "jax": version}})
        run(Timeline(user.store, name, info=info)).end(loss=2.0)
    printed = user.mldiag("compare", "base", "run").stdout
    assert "step time +23%, mostly in the operation mm; jax 0.9 → 1.0; absl-py 0.9 → 1.0\n" in printed


@pytest.mark.parametrize(
    ("config", "environment", "reason"),
    [
        ({"batch_size": 64}, {}, "a step is not the same work (config batch_size 32 → 64)"),
        (
            {},
            {"devices": [{"kind": "gpu", "name": "L4"}] * 2},
            "the hardware differs (devices none → 2 x L4)",
        ),
        ({"lr": 1}, {"host": {"cpus": 8, "memory_bytes": 2**35 - 4096}}, None),
    ],
)
def test_it_says_when_two_runs_are_not_comparable(user, config, environment, reason):
    infos = Info({"batch_size": 32}, MACHINE), Info({"batch_size": 32, **config}, {**MACHINE, **environment})
    found = mldiag.compare(*(Timeline(user.store, f"r{n}", info=i).end() for n, i in enumerate(infos)))
    assert (found.comparable, found.notes[0] == f"Not comparable: {reason}.") == (not reason, bool(reason))


def test_each_kind_of_change_is_found_and_the_summary_takes_the_kinds_in_turn():
    def info(number, command):
        found = {"packages": dict.fromkeys("abc", number), "image": f"i:{number}", "command": command}
        found |= {"git": {"commit": number * 40, "dirty": False}, "flags": {"XLA_FLAGS": number}}
        return Info({"model": {"depth": int(number)}}, {**MACHINE, **found})

    base = info("1", ["bash", "-c", "t.py --lr 1 --fast --n 5", '{"uri": 1}'])
    run = info("2", ["bash", "-c", "t.py --lr 2 --n 5", '{"uri": 2}'])
    assert summarize_changes(changes_between(base, run), 6) == [
        "a 1 → 2",
        f"commit {'1' * 12} → {'2' * 12}",
        "image i:1 → i:2",
        "flag XLA_FLAGS 1 → 2",
        "config model.depth 1 → 2",
        "command --lr 1 --fast → --lr 2",
        "2 more",
    ]
    assert changes_between(base, Info(base.config, {"packages": {}})) == []  # it died before it could tell
