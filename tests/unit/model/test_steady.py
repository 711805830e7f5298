"""The steady step time."""

import pytest

from mldiag.model.steady import SteadyStepTime


def steady(seconds, may_be_asynchronous=False):
    times = SteadyStepTime()
    for each in seconds:
        times.add(each)
    return times.seconds(may_be_asynchronous)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([], None),
        ([9.0, 0.2], 0.2),
        ([9.0, 0.4, 0.3, *[0.151] * 16, 1.565], 0.151),
        (([0.135] * 39 + [0.62]) * 3, 0.135),  # a short evaluation in every fortieth step
        ([*[0.3] * 100, *([0.1] * 249 + [40.0]) * 8], 0.1),
        ([0.1, 0.1, 0.1, 1.0] * 500, 0.325),  # one step in four is slow: that is the job's speed
        ([0.1, float("nan"), -1.0, float("inf")] * 9, 0.1),
    ],
)
def test_it_leaves_out_the_warm_up_and_rare_pauses(seconds, expected):
    assert steady(seconds) == pytest.approx(expected)


def test_a_host_that_waits_for_its_device_now_and_then_has_the_mean():
    assert steady(([0.001] * 49 + [4.951]) * 22, may_be_asynchronous=True) == pytest.approx(0.1)
