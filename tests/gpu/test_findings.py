"""Wastes planted in loops on a real GPU, as stack samples find them. The scripts time their own steps."""

import json

import pytest

import mldiag
from tests.support.gpu import LOOPS, figure
from tests.support.user import User, warnings_in

SCRIPT = """
    import json
    # With zeros, the GPU stays below its power cap, and so is as fast when busy as when partly idle.
    batch = batch * 0
    def burn(seconds):
        until = time.perf_counter() + seconds
        while time.perf_counter() < until: pass
    def batches(seconds):
        while True: yield burn(seconds)
    def peek(loss):
        until = time.perf_counter() + 2 * took["healthy"]
        while time.perf_counter() < until: (loss * 2).item()

    def healthy():
        for _ in steps(): train()
    def reads_the_loss():
        for _ in steps(): train().item()
    def hidden_python():
        for _ in steps():
            train()
            burn(0.4 * took["healthy"])
    def hidden_input():
        for _ in zip(steps(), batches(0.4 * took["healthy"])): train()
    def partly_hidden_python():
        for _ in steps():
            train()
            burn(2 * took["healthy"])
    def python():
        for _ in steps():
            train().item()
            burn(took["healthy"])
    def input():
        for _ in zip(steps(), batches(2 * took["healthy"])):
            train().item()
    def waits():
        for _ in steps():
            peek(train())

    def steps():
        began = time.perf_counter()
        yield from range(200)
        wait()
        took[case.__name__] = (time.perf_counter() - began) / 200
    took = {}
    cases = [healthy, reads_the_loss, hidden_python, hidden_input, partly_hidden_python, python, input, waits]
    for case in cases:
        with mldiag.run(name=case.__name__):
            case()
    print(json.dumps(took))
"""


@pytest.fixture(scope="module", params=LOOPS)
def results(request, tmp_path_factory, gpu_variables):
    """Each case's explanation and true step time."""
    with User(tmp_path_factory.mktemp("plants")) as user:
        done = user.run(user.script(LOOPS[request.param], SCRIPT), env=gpu_variables)
        assert warnings_in(done.stderr) == []
        took = json.loads(done.stdout)
        return request.param, {run.name: mldiag.explain(run) for run in user.runs() if run.parent}, took


def shown(results, case):
    framework, explanations, took = results
    found = explanations[case]
    step = {part: round(seconds * 1000, 1) for part, seconds in found.step.items()}
    texts = [finding.text for finding in found.findings]
    figure(framework, case=case, truth=took[case], step=step, idle=found.device_idle, findings=texts)
    assert sum(found.step.values()) == pytest.approx(took[case], rel=0.15)
    return found, 1 - took["healthy"] / took[case]


@pytest.mark.parametrize("case", ["healthy", "reads_the_loss", "hidden_python", "hidden_input"])
def test_a_busy_gpu_gives_no_finding_whatever_the_host_does_meanwhile(results, case):
    found, _ = shown(results, case)
    assert (found.findings, found.device_idle < 0.15) == ([], True)
    if case.startswith("hidden"):
        assert found.ranks[0].hidden[case.removeprefix("hidden_")] > 0.25 * sum(found.step.values())


@pytest.mark.parametrize(
    ("case", "kind"), [("partly_hidden_python", "python"), ("python", "python"), ("input", "input")]
)
def test_a_waste_comes_first_with_the_share_that_it_costs(results, case, kind):
    found, gain = shown(results, case)
    first = found.findings[0]
    assert (first.kind, first.where.function) == (kind, "burn")
    assert (first.share, found.device_idle) == pytest.approx((gain, gain), abs=0.1)


def test_waits_that_the_script_forces_leave_the_gpu_idle(results):
    first = shown(results, "waits")[0].findings[0]
    assert (first.kind, first.where.function) == ("device_idle", "peek")


def test_the_gpus_time_is_divided_into_the_passes_where_the_framework_tells(results):
    step = shown(results, "healthy")[0].step
    if results[0] == "jax":
        assert step["compute"] > 0.9 * sum(step.values())
    else:  # two products forward, and three backward
        assert step["backward"] / step["forward"] == pytest.approx(1.5, rel=0.35)
