"""Comparisons of runs whose steady step is the same, and whose loader sometimes stalls."""

import random

import pytest

import mldiag
from tests.support.in_process_cli import user as user
from tests.support.timelines import Timeline, noisy


def epochs(user, name, count, stall, phase=None, recorded=False):
    """Epochs of 100 steps of 0.1 s. The first of each waits for input, and ``phase`` follows the last."""
    timeline = Timeline(user.store, name)
    for epoch in range(count):
        for at, seconds in enumerate(noisy(0.1, 100, seed=f"{name}{epoch}")):
            timeline.steps([seconds], waiting=0.0 if at else stall)
            if recorded:
                timeline._row("user", "step_time", seconds)
        if phase:
            timeline.phase(phase, 1)
    timeline.end()


@pytest.mark.parametrize("phase", [None, "evaluation", "checkpoint"])
@pytest.mark.parametrize(("count", "before", "after"), [(3, 0, 5), (4, 0, 3), (10, 0, 20), (10, 2, 6)])
def test_a_stall_at_each_epochs_start_is_slower_and_fails_a_gate(user, phase, count, before, after):
    epochs(user, "base", count, before, phase)
    epochs(user, "run", count, after, phase)
    found = mldiag.compare("base", "run")
    stalls_a_step = (count - 1) / (90 * count) if count < 10 else 9 / 900  # after the warm-up
    true = (0.1 + after * stalls_a_step) / (0.1 + before * stalls_a_step)
    assert (found.verdict, found.step_time_ratio) == ("slower", pytest.approx(true, rel=0.02))
    assert (found.causes[0].kind, found.causes[0].per) == ("input", "step")
    assert user.mldiag("compare", "base", "run", "--fail-if-slower", "10%", check=False).returncode == 1
    back = mldiag.compare("run", "base")
    assert (back.verdict, back.causes[0].kind) == ("faster", "input")


def test_the_same_stalls_are_no_change_even_in_a_longer_run(user):
    epochs(user, "base", 4, 3, "evaluation")
    epochs(user, "run", 4, 3.2, "evaluation")
    epochs(user, "longer", 12, 3)
    assert mldiag.compare("base", "run").verdict == "same"
    for name in ("run", "longer"):
        assert "input" not in [cause.kind for cause in mldiag.compare("base", name).causes]


@pytest.mark.parametrize(("count", "recorded"), [(2, False), (5, True)])
def test_a_single_stall_or_one_outside_the_scripts_own_step_time_is_a_cause_of_the_run(user, count, recorded):
    epochs(user, "base", count, 0, "evaluation", recorded)
    epochs(user, "run", count, 8, "evaluation", recorded)
    found = mldiag.compare("base", "run")
    assert (found.verdict, found.causes[0].kind, found.causes[0].per) == ("same", "input", "run")
    assert found.causes[0].seconds == pytest.approx(8 * count)
    assert "more in waiting for input" in found.summary


def test_stalls_that_strike_both_runs_at_random_are_seldom_a_change(user):
    chance = random.Random(0)
    for number in range(41):
        timeline = Timeline(user.store, f"r{number}")
        for seconds in noisy(0.1, 300, seed=number):
            timeline.steps([seconds], waiting=3.0 * (chance.random() < 0.01))
        timeline.end()
    verdicts = [mldiag.compare(f"r{number}", f"r{number + 1}").verdict for number in range(40)]
    assert verdicts.count("slower") + verdicts.count("faster") <= 4
