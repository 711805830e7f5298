"""Removing the machine's share from made-up runs. benchmarks/gate.py measures it on real ones."""

import random

import pytest

import mldiag
from mldiag.analysis.performance.baselines import Baselines
from mldiag.model.margins import parse_margins
from mldiag.settings import load_settings
from mldiag.store.formats.records import Info
from tests.support.in_process_cli import user as user
from tests.support.timelines import Timeline, noisy

GPU = Info(environment={"devices": [{"kind": "gpu", "name": "L4"}]})


def store(user, name, step_time, conditions, info=None):
    """``conditions`` gives those of each ten steps, and ``step_time`` the time of a step under them."""
    timeline, chance = Timeline(user.store, name, info=info).wait(1).machine(0.9), random.Random(name)
    for number in range(30):
        now = conditions(chance)
        timeline.steps(noisy(step_time(now), 10, f"{name}{number}", 0.02)).machine(**now)
    timeline.end()


def judged(base="base", run="run"):
    found = Baselines(mldiag.open_store().run(run), load_settings()).judge(base, parse_margins("10%"))
    return found.comparison, found.checks[0]


def load(delay, **more):
    return lambda chance: {"delay": delay * chance.uniform(0.7, 1.3), **more}


@pytest.mark.parametrize(("before", "after"), [(0, 0.6), (0.6, 0), (0.3, 0.6)])
@pytest.mark.parametrize(("work", "verdict", "state"), [(1, "same", "passed"), (1.2, "slower", "failed")])
def test_a_competing_load_neither_fakes_a_slowdown_nor_hides_one(user, before, after, work, verdict, state):
    store(user, "base", lambda now: 0.1 / (1 - now["delay"]), load(before))
    store(user, "run", lambda now: 0.1 * work / (1 - now["delay"]), load(after))
    found, check = judged()
    assert (found.verdict, check.state, found.step_time_ratio) == (
        verdict,
        state,
        pytest.approx(work, rel=0.05),
    )
    assert found.interval[0] < work < found.interval[1]
    assert found.measured_ratio == pytest.approx(found.run.rates.step_time / found.base.rates.step_time)
    assert sum(part.run for part in found.step_parts) == pytest.approx(0.1 * work, rel=0.06)
    assert (
        "as measured, with the machine's share" in found.summary and "other processes used" in found.machine
    )


@pytest.mark.parametrize("response", [0.2, 1.0])
def test_how_much_a_slower_cpu_slows_the_job_is_learnt_from_its_steps(user, response):
    for name, usual in (("base", 1.0), ("run", 1.4)):
        store(
            user,
            name,
            lambda now: 0.1 * now["slowness"] ** response,
            lambda chance, usual=usual: {"slowness": usual * chance.uniform(0.7, 1.3)},
        )
    found, _ = judged()
    assert found.measured_ratio > 1.05 and "a fixed task took" in found.machine
    assert (found.verdict, found.step_time_ratio) == ("same", pytest.approx(1, abs=0.04))


@pytest.mark.parametrize(
    ("conditions", "info"),
    [({"on_cpu": 0.02}, None), ({"gpu/0/utilization_percent": 99.0, "delay": 0.4}, GPU)],
    ids=["sleeps", "spins for its device"],
)
def test_a_slower_cpu_is_not_blamed_for_a_job_that_mostly_waits(user, conditions, info):
    store(user, "base", lambda _: 0.1, lambda _: {**conditions, "delay": 0}, info)
    store(user, "run", lambda _: 0.12, lambda _: {**conditions, "slowness": 1.5}, info)
    found, check = judged()
    assert (check.state, found.step_time_ratio) == ("failed", pytest.approx(1.2, abs=0.03))


@pytest.mark.parametrize(
    ("threads", "unsteady", "work", "state"),
    [(2, 0.2, 1.25, "not_judged"), (2, 0.2, 1.6, "failed"), (2, 0, 1.25, "failed"), (1, 0.2, 1.25, "failed")],
)
def test_threads_on_an_unsteady_cpu_need_a_larger_change_to_fail_a_gate(user, threads, unsteady, work, state):
    def conditions(chance):
        return {"threads": threads, "slowness": chance.uniform(1 - unsteady, 1 + unsteady)}

    store(user, "base", lambda now: 0.1 * now["slowness"], conditions)
    store(user, "run", lambda now: 0.1 * work * now["slowness"], conditions)
    assert judged()[1].state == state


@pytest.mark.parametrize(
    ("on_cpu", "work", "verdict", "state"),
    [(1, 1.35, "inconclusive", "not_judged"), (1, 2, "slower", "failed"), (0.02, 1.2, "slower", "failed")],
)
def test_a_loop_that_ends_between_two_samples_is_the_least_certain(user, on_cpu, work, verdict, state):
    for name, seconds in (("base", 0.0003), ("run", 0.0003 * work)):
        timeline = Timeline(user.store, name).wait(1).machine(on_cpu=on_cpu)
        timeline.steps(noisy(seconds, 300, name, 0.02)).wait(0.1).machine(on_cpu=on_cpu).end()
    found, check = judged()
    assert (found.verdict, check.state) == (verdict, state)


def test_a_delay_that_the_steps_do_not_follow_is_not_taken_off_them(user):
    """As when it falls on workers that fetch ahead."""
    store(user, "base", lambda _: 0.1, load(0))
    store(user, "run", lambda _: 0.1, load(0.5))
    assert judged()[0].step_time_ratio == pytest.approx(1, abs=0.03)


def test_a_comparison_that_the_machine_makes_inconclusive_gives_the_evidence(user):
    store(user, "base", lambda _: 0.1, lambda _: {"threads": 4})
    store(user, "run", lambda _: 1.1, lambda _: {"threads": 4, "delay": 0.9, "machine/steal_percent": 30.0})
    done = user.mldiag("compare", "base", "run", "--fail-if-slower", "10%")
    assert "cannot judge the step time (+" in done.stdout and "because of the machine" in done.stdout
    assert "warning: step time was not judged" in done.stderr
    assert "the run for 90%" in done.stderr and "steal was 0% and 30%" in done.stderr
    found, _ = judged()
    assert found.verdict == "inconclusive"
    _, parts = done.stdout.split("part of a step")
    assert "the machine's share" not in parts
    assert sum(part.run for part in found.step_parts) == pytest.approx(1.1, rel=0.02)  # as measured


def test_a_baseline_without_samples_may_have_had_any_machine(user):
    Timeline(user.store, "base").steps(noisy(0.1)).end()
    store(user, "run", lambda _: 0.2, lambda _: {"delay": 0.5})
    store(user, "quiet", lambda _: 0.2, lambda _: {})
    found, check = judged()
    assert (found.verdict, check.state) == ("inconclusive", "not_judged") and "not sampled" in check.text
    assert judged(run="quiet")[1].state == "failed"


def test_a_cpu_limit_that_changed_is_named_and_not_blamed_on_the_job(user):
    for name, limit, seconds in (("base", 4, 0.1), ("run", 0.5, 0.2), ("again", 0.5, 0.25)):
        info = Info(environment={"host": {"cpus": 4, "cpu_limit": limit}})
        throttled = {"machine/throttled_percent": 50.0 * (limit < 1)}
        store(user, name, lambda _, seconds=seconds: seconds, lambda _, now=throttled: now, info)
    found, check = judged()
    assert (found.verdict, found.comparable, check.state) == ("inconclusive", False, "not_judged")
    assert "CPU limit 4 → 0.5" in found.summary and "cgroup throttling was 0% and 50%" in check.text
    assert judged("run", "again")[1].state == "failed"


@pytest.mark.parametrize(
    ("seconds", "delay", "verdict", "state"),
    [(60.5, 0, "same", "passed"), (72, 0, "slower", "failed"), (120, 0.5, "same", "passed")],
)
def test_without_steps_the_duration_is_judged(user, seconds, delay, verdict, state):
    Timeline(user.store, "base").wait(60).machine().end()
    Timeline(user.store, "run").wait(seconds).machine(delay).end()
    found, check = judged()
    assert (found.verdict, check.name, check.state) == (verdict, "duration", state)
    assert (found.step_time_ratio, found.duration_ratio) == (
        None,
        pytest.approx(seconds * (1 - delay) / 60, rel=0.1 * delay + 1e-6),
    )


@pytest.mark.parametrize(("last", "state"), [(30, "not_judged"), (90, "failed")])
def test_a_retry_may_have_resumed_so_only_its_excess_is_certain(user, last, state):
    Timeline(user.store, "base").wait(60).end()
    first = Timeline(user.store, "run").wait(70)
    first.end("failed")
    Timeline(user.store, "run", at=first.now + 300, attempt="a2").wait(last).end()
    assert judged()[1].state == state
