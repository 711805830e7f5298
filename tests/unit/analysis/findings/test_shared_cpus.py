"""What other work costs while a model computes on the same CPUs."""

import pytest

from mldiag.analysis.findings.measurements import HostUse
from mldiag.analysis.findings.shared_cpus import with_shared_cpus
from mldiag.model.machine_use import MachineUse
from mldiag.model.step_parts import Hotspot, Loader, Place
from tests.support.findings import findings, rank_time

PLACE = Place("/src/train.py", 7, "augment")


def corrected(part="input", busy=1.0, **use):
    """Of ten seconds, the host works for eight, all of them hidden."""
    spot = Hotspot(part, PLACE, 0.0, busy=busy, hidden=8.0)
    time = rank_time(compute=100, hidden={part: 8.0}, hotspots=[spot], framework="jax")
    return with_shared_cpus(time, HostUse("node", [0], 12.0, MachineUse(**{"cpus": 2, **use})))


@pytest.mark.parametrize(
    ("given", "share"),
    [
        ({"threads_waiting": 0.9}, 0.4),
        ({"threads_waiting": 0.9, "cpus": 16}, 0.05),
        ({"threads_waiting": 0.2}, 0.1),
        ({"threads_waiting": 0.9, "part": "compile", "busy": 0.0}, 0.4),
        ({"threads_waiting": 0.9, "busy": 0.0}, 0),
        ({"threads_waiting": 0.0}, 0),
        ({"threads_waiting": 0.9, "cpus_of_others": 0.8}, 0),
        ({}, 0),
    ],
    ids=str,
)
def test_it_costs_the_cpu_time_that_the_model_waited_for(given, share):
    time, part = corrected(**given), given.get("part", "input")
    assert (time.share(part), time.seconds) == pytest.approx((share, 10))
    assert time.hidden[part] == pytest.approx(8 - 10 * share)
    assert [each.seconds for each in time.hotspots] == pytest.approx([10 * share] if share else [])


@pytest.mark.parametrize(
    ("given", "share"),
    [
        ({"loader": Loader("tf.data")}, 0.6),
        ({"loader": Loader("torch", 4)}, 0.6),
        ({"loader": Loader("torch", 0)}, 0.2),
        ({"loader": Loader("torch", 1, starting=1.5)}, 0.2),
        ({"loader": Loader("torch", 1), "hotspots": [Hotspot("input", PLACE, 9, None, 0.0, True)]}, 0.2),
        ({"loader": Loader("tf.data"), "device": "gpu"}, 0.2),
        ({"loader": Loader("tf.data"), "input": 5, "compute": 95}, 0.05),
        ({}, 0.2),
    ],
)
def test_a_loader_that_never_rests_takes_cpus_from_the_model(given, share):
    host = HostUse("node", [0], 12.0, MachineUse(cpus=2, threads_waiting=0.8))
    time = with_shared_cpus(rank_time(**{"input": 20, "compute": 80, **given}), host)
    assert (time.share("input"), time.seconds) == pytest.approx((share, 10))


def test_the_finding_names_a_function_that_was_always_hidden():
    (found,) = findings(corrected(threads_waiting=0.9))
    assert (found.kind, found.where) == ("input", PLACE)
