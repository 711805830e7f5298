"""What the agent makes of a real GPU's clocks and use."""

import pynvml

from mldiag.analysis.findings.stored import explain_run
from tests.support.gpu import LOOPS, figure
from tests.support.user import wait_for

GIVEN = {"MLDIAG_SAMPLE_INTERVAL": "0.5s", "CUDA_VISIBLE_DEVICES": "0"}


def measured(user):
    run = user.latest()
    (gpu,) = run.writers(run.attempt().id)[0].machine.gpus
    found = [finding for finding in explain_run(run).findings if finding.source == "machine"]
    figure("machine", gpu=gpu, findings=[finding.text for finding in found])
    return gpu, [finding for finding in found if "GPU" in finding.summary]


def test_a_busy_gpu_has_its_clocks_read_and_is_healthy(user):
    loop = """
        until = time.time() + 5
        for _ in mldiag.steps(range(10**6)):
            train(), wait()
            if time.time() > until: break
    """
    user.run(user.script(LOOPS["torch"], loop), env=GIVEN)
    gpu, found = measured(user)
    assert (gpu.in_steps, gpu.slowed, found) == (True, {}, [])
    assert gpu.busy > 0.5 and gpu.peak_memory > 2**28
    assert 500 < gpu.usual_mhz <= gpu.most_mhz
    assert gpu.limit_watts > 10 and gpu.default_watts > 10
    assert max(user.latest().series("system/gpu/0/clock_mhz").values) > 500
    # No slowdown is found either if the reasons cannot be read at all.
    pynvml.nvmlInit()
    assert pynvml.nvmlDeviceGetCurrentClocksEventReasons(pynvml.nvmlDeviceGetHandleByIndex(0)) >= 0


def test_a_gpu_that_the_job_was_given_and_does_not_use(user):
    # The last test's kernels show in the utilization for up to a second.
    pynvml.nvmlInit()
    wait_for(lambda: not pynvml.nvmlDeviceGetUtilizationRates(pynvml.nvmlDeviceGetHandleByIndex(0)).gpu, 5)
    user.run(user.script("for _ in mldiag.steps(range(105)): time.sleep(0.1)"), env=GIVEN)
    gpu, (finding,) = measured(user)
    assert (gpu.peak_memory, gpu.slowed) == (0, {})
    assert (finding.kind, finding.share) == ("unused_resources", None)
