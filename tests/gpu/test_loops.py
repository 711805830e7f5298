"""Values, step time and MFU of asynchronous loops on a real GPU, against what the script measured itself."""

import json
import statistics

import pytest

from tests.support.gpu import FLOPS_PER_STEP, LOOPS, figure
from tests.support.models import CHANGING_VALUES
from tests.support.user import warnings_in

TIMED = """
    import json
    losses = []
    for step in {steps}:
        if step == 20:
            wait()
            began = time.perf_counter()
        losses.append(train())
        {record}
    wait()
    print(json.dumps([(time.perf_counter() - began) / 130, [float(loss.item()) for loss in losses]]))
"""


@pytest.mark.parametrize("framework", LOOPS)
def test_values_step_time_and_mfu_of_a_loop_that_never_waits(user, framework):
    loop = TIMED.format(steps="mldiag.steps(range(150))", record="metrics.record('loss', losses[-1])")
    done = user.run(user.script(LOOPS[framework], loop), "--config", f"flops_per_step={FLOPS_PER_STEP}")
    truth, losses = json.loads(done.stdout)
    run, rates = user.latest(), user.json("goodput", "latest")["rates"]
    median = statistics.median(run.series("step_time").values)
    figure(framework, truth=truth, median=median, rates=rates)
    assert (run.series("loss").values, warnings_in(done.stderr)) == (losses, [])
    assert (median, rates["step_time"]) == pytest.approx((truth, truth), rel=0.1)
    assert rates["device_count"] == 1
    if rates["peak_tflops"]:
        assert rates["mfu"] == pytest.approx(FLOPS_PER_STEP / truth / 1e12 / rates["peak_tflops"], rel=0.1)


@pytest.mark.parametrize("steps", ["range(150)", "mldiag.steps(range(150))"])
def test_step_time_of_a_loop_that_records_no_device_value(user, steps):
    loop = TIMED.format(steps=steps, record="if step % 25 == 0: losses[-1].item()")
    done = user.run(user.script(LOOPS["torch"], loop))
    truth, _ = json.loads(done.stdout)
    median = statistics.median(user.latest().series("step_time").values)
    steady = user.json("goodput", "latest")["rates"]["step_time"]
    timing = set(user.latest().series("step_time").timing)
    figure(steps, timing=timing, truth=truth, median=median, steady=steady, log=done.stderr)
    assert (median, steady) == pytest.approx((truth, truth), rel=0.1)


@pytest.mark.shares_the_gpu
def test_values_are_kept_though_changed_and_no_graph_stays_alive(user):
    done = user.run(user.script("device = 'cuda'", CHANGING_VALUES))
    run = user.latest()
    assert (run.series("counter").values, run.series("loss").values) == ([0, 1, 2, 3, 4], [12] * 5)
    assert (warnings_in(done.stderr), run.environment["devices"][0]["kind"]) == ([], "gpu")
