"""A leak is told from a jump, wherever the samples happen to fall."""

import pytest

from mldiag.analysis.diagnosis.measurements import SystemHistory

MIB = 2**20


def growth_of(path):
    """Takes pairs of seconds and the job's MiB, in a container of 400 MiB of which others hold 110."""
    history = SystemHistory()
    for at, size in path:
        values = {"process/memory": size, "cgroup/memory_used": size + 110, "cgroup/memory_limit": 400}
        history.add(at, {f"system/{name}_bytes": value * MIB for name, value in values.items()})
    return history.memory(0).growth


def test_one_allocation_that_takes_three_samples_to_fill_is_a_jump():
    level = [(number * 0.208, 21) for number in range(10)]
    assert growth_of([*level, (2.09, 102), (2.3, 203), (2.52, 288)]) == "jumped"


@pytest.mark.parametrize("samples", [12, 13, 17, 25, 60, 500])
@pytest.mark.parametrize(
    ("rises_from", "growth"),
    [(0, "steady"), (0.4, "steady"), (0.6, "steady"), (0.76, "jumped"), (0.95, "jumped")],
)
def test_the_answer_does_not_depend_on_the_number_of_samples(samples, rises_from, growth):
    times = [number / samples for number in range(samples + 1)]
    path = [(600 * at, 20 + 265 * max(0, at - rises_from) / (1 - rises_from)) for at in times]
    assert growth_of(path) == growth


@pytest.mark.parametrize("epochs", [6, 10, 40])
def test_a_leak_at_the_end_of_each_epoch_is_steady(epochs):
    assert growth_of([(at, 20 + 265 * (at // 20) / epochs) for at in range(20 * epochs + 1)]) == "steady"
