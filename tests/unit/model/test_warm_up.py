import itertools
import random

import pytest

from mldiag.model.warm_up import WarmUp, steps_to_capture


def first_captured(times, compiling=()):
    """Returns the step after the warm-up, and whether the step time had settled."""
    warm_up = WarmUp()
    for step, at in enumerate(itertools.accumulate(times)):
        warm_up.step_done(step, at, step in compiling)
        if warm_up.has_settled or warm_up.has_lasted_too_long:
            return step + 1, warm_up.has_settled
    return None


@pytest.mark.parametrize(("seconds", "first"), [(0.0001, 11), (0.2, 11), (3, 5), (60, 3)])
def test_even_steps_settle_sooner_the_longer_they_are(seconds, first):
    assert first_captured([500] + [seconds] * 50) == (first, True)


def test_slow_first_steps_are_left_behind():
    assert first_captured([9, 2, 1.5, 0.4] + [0.02] * 50) == (14, True)


def test_a_step_time_that_keeps_falling_is_waited_for():
    first, settled = first_captured([0.01 + 0.2 * 0.9**step for step in range(200)])
    assert settled and 30 < first < 60


def test_compiling_starts_the_wait_again():
    assert first_captured([0.02] * 50, compiling={0, 7}) == (18, True)


@pytest.mark.parametrize(("seconds", "first"), [(0.02, 101), (20, 16)])
def test_a_job_that_never_stops_compiling_is_captured_all_the_same(seconds, first):
    assert first_captured([seconds] * 200, compiling=range(200)) == (first, False)


def test_noisy_jobs_and_loaders_that_deliver_in_bursts_do_not_wait_long():
    noise = random.Random(1)
    jobs = [[noise.lognormvariate(-4, 0.5) for _ in range(200)] for _ in range(100)]
    jobs += [([0.1] + [0.001] * (workers - 1)) * 100 for workers in range(2, 17)]
    assert max(first_captured(times)[0] for times in jobs) < 45


def test_a_counter_that_goes_back_gives_no_step_time():
    warm_up = WarmUp()
    for at, step in enumerate([0, 1, 2, 3, 0, 1]):
        warm_up.step_done(step, at, False)
    assert (warm_up.step_time, warm_up.has_settled) == (1, False)


def test_long_steps_are_fewer_and_tiny_ones_more():
    assert [steps_to_capture(each) for each in (0, 0.001, 0.01, 0.02, 2, 5, 600)] == [20, 20, 10, 5, 5, 2, 1]
