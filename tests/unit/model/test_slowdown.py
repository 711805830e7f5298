import random

import pytest

from mldiag.model.slowdown import BLOCK_SECONDS, SlowdownDetector


def alarms(times, cooldown=600):
    detector, at, due, found = SlowdownDetector(1.3, cooldown), 0.0, 0.0, []
    for step, seconds in enumerate(times):
        at += seconds
        if at >= due:  # as the probe calls it
            due = at + BLOCK_SECONDS
            found += [step] if detector.step_done(step, at) else []
    return found


def noisy(seed, seconds, count, sigma=0.1):
    draw = random.Random(seed)
    return [seconds * draw.lognormvariate(0, sigma) for _ in range(count)]


@pytest.mark.parametrize("seconds", [0.002, 0.02, 0.2, 5])
@pytest.mark.parametrize("sigma", [0.05, 0.2, 0.6])
def test_a_steady_noisy_job_is_left_alone(seconds, sigma):
    for seed in range(20):
        times = noisy(seed, seconds, 3000, sigma)
        times[:3] = [60, 20, 3 * seconds]  # compiling
        times[250::250] = [30] * 11  # evaluations and checkpoints that nobody marked
        assert alarms(times) == []


@pytest.mark.parametrize(("seconds", "within"), [(0.002, 200), (0.02, 25), (0.2, 8), (5, 8)])
def test_twice_the_step_time_is_noticed_soon(seconds, within):
    for seed in range(20):
        (step,) = alarms(noisy(seed, seconds, 1000) + noisy(seed, 2 * seconds, 1000))
        assert 1000 < step <= 1000 + within


def test_a_loop_that_waits_for_its_device_now_and_then_is_judged_by_its_true_pace():
    def lumps(seconds, count):
        return ([0.0001] * 19 + [20 * seconds]) * count

    assert alarms(lumps(0.02, 50)) == []
    assert len(alarms(lumps(0.02, 50) + lumps(0.04, 10))) == 1


@pytest.mark.parametrize(("workers", "before", "within"), [(4, 100, 48), (8, 100, 48), (40, 700, 260)])
def test_a_slowdown_in_which_only_some_steps_wait_is_noticed_once(workers, before, within):
    starved = ([0.12] * (workers - 1) + [0.3 * workers]) * 200
    (step,) = alarms(noisy(0, 0.12, before, 0.03) + starved, cooldown=120)
    assert before < step <= before + within


def test_a_loop_that_runs_ahead_of_its_device_until_the_queue_is_full_is_judged_by_whole_rounds():
    def rounds(seconds, count):
        return ([0.0001] * 32 + [seconds] * 7 + [33 * seconds]) * count

    assert alarms(rounds(0.014, 100)) == []
    (step,) = alarms(rounds(0.014, 12) + rounds(0.08, 10))
    assert 480 < step < 680


def test_a_slow_drift_is_noticed():
    assert alarms([0.2 * (1 + step / 10_000) for step in range(10_000)])


def test_the_cool_down_spaces_alarms_and_a_lasting_slowdown_becomes_the_baseline():
    bursts = ([1] * 100 + [2] * 10) * 3
    assert (alarms(bursts), alarms(bursts, cooldown=60)) == ([105], [105, 215, 325])
    assert alarms([1] * 100 + [2] * 200 + [4] * 20, cooldown=60) == [105, 305]
