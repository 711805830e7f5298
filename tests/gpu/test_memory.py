"""What NVML says of a real GPU, and the verdict when it runs out of memory."""

import pytest

from tests.support.gpu import figure
from tests.support.user import strict_json

GIB = 2**30
HOLDS = """
    import torch
    held = torch.ones({} * 2**30, dtype=torch.uint8, device="cuda")
    matrix, until = torch.ones(4096, 4096, device="cuda"), time.time() + {}
    print(flush=True)
    while time.time() < until: (matrix @ matrix).sum().item()
"""
OFTEN = {"MLDIAG_SAMPLE_INTERVAL": "0.5s"}


def test_a_neighbours_memory_on_the_same_gpu_is_not_the_jobs(user):
    neighbour = user.start(user.script(HOLDS.format(6, 0), "input()", name="neighbour.py"), stdin=-1)
    neighbour.stdout.readline()
    user.run(user.script(HOLDS.format(2, 3)), env=OFTEN)
    run = user.latest()
    peaks = {name: max(run.series(name).values) for name in run.metric_names() if "/gpu/" in name}
    figure("shared", peaks=peaks, devices=run.environment["devices"])
    assert 2 * GIB < peaks["system/gpu/0/memory_used_bytes"] < 3.5 * GIB
    assert peaks["system/gpu/0/utilization_percent"] > 20
    assert peaks["system/gpu/0/power_watts"] > 10


@pytest.mark.shares_the_gpu
def test_a_job_that_hides_the_gpus_from_itself_has_none(user):
    script = user.script("""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        for _ in mldiag.steps(range(20)): time.sleep(0.1)
    """)
    user.run(script, env=OFTEN)
    assert user.latest().environment["devices"] == []


@pytest.mark.parametrize(
    "allocation",
    [
        "import torch; torch.ones(2**40, device='cuda')",
        "import jax; jax.numpy.ones((2**20, 2**20)).block_until_ready()",
    ],
    ids=["torch", "jax"],
)
@pytest.mark.shares_the_gpu
def test_running_out_of_memory_is_the_verdict(user, allocation):
    done = user.run(user.script(allocation), check=False)
    verdict = strict_json(user.mldiag("diagnose", "latest", "--json", check=False).stdout)
    figure("verdict", log=[line for line in done.stderr.splitlines() if line.startswith("mldiag")])
    assert (done.returncode, verdict["cause"]) == (1, "device_oom")
