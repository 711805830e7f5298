"""How much of a job's wait for a CPU counts as a delay."""

import math

import pytest

from mldiag.agent.system.contention import CpuUsage, delay_of


@pytest.mark.parametrize(
    ("usage", "delay"),
    [  # running, waiting, one thread's most of both and of running, stolen, others, CPUs, quota
        ((0.5, 0.5, 1, 0.5, 0, 1.5, 2, math.inf), 0.5),  # shares its CPU
        ((0.5, 0.9, 1, 0.5, 0, 1.5, 2, math.inf), 0.5),  # and so does a thread that hardly runs
        ((0.7, 0, 0.7, 0.7, 0.3, 0.3, 2, math.inf), 0.3),  # steal
        ((0.01, 0.02, 0.03, 0.01, 0, 2, 2, math.inf), 0.02),  # sleeps
        ((2, 6, 1, 0.25, 0, 0, 2, math.inf), 0),  # its own eight workers
        ((1, 3, 0.5, 0.125, 0, 0, 2, math.inf), 0),  # the same in bursts
        ((1.6, 6.4, 1, 0.2, 0, 0.4, 2, math.inf), 0.2),  # and two of others
        ((0.5, 0.5, 1, 0.5, 0, 30, 64, 0.5), 0),  # its own quota, on a busy host
        ((0.25, 0.75, 1, 0.25, 0, 0.25, 64, 0.5), 0.5),  # a neighbour uses half of the quota
    ],
)
def test_only_what_others_take_from_the_job_is_a_delay(usage, delay):
    assert delay_of(CpuUsage(1.0, *usage))[0] == pytest.approx(delay)
