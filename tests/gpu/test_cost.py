"""What mldiag does to a loop that keeps a real GPU busy. Its times are printed; `make bench` judges speed."""

import json

import pytest

from tests.support.gpu import LOOPS, figure
from tests.support.models import chrome_events
from tests.support.user import warnings_in

_LONG_KERNEL = {
    "torch": "torch.cuda._sleep(4 * 10**9); is_done = torch.cuda.current_stream().record_event().query",
    "jax": "is_done = spin(weights)[0].is_ready",
}
_SPIN = """
    spin = jax.jit(lambda w: jax.lax.fori_loop(0, 100, lambda _, w: [x @ x / 90 for x in w], w, unroll=True))
    jax.block_until_ready(spin(weights))
"""


@pytest.mark.parametrize("framework", LOOPS)
@pytest.mark.shares_the_gpu
def test_recording_and_sampling_do_not_wait_for_the_device(user, framework):
    loop = f"""
        for step in mldiag.steps(range(12)):
            if step == 8:
                wait()
                {_LONG_KERNEL[framework]}
            metrics.record("loss", train())
        print(is_done())
    """
    done = user.run(user.script(LOOPS[framework], _SPIN if framework == "jax" else "", loop))
    assert (done.stdout, warnings_in(done.stderr)) == ("False\n", [])
    assert len(user.latest().series("loss").values) == 12


SMALL_KERNELS = {
    "torch": """
        import torch
        state, wait = torch.ones(8, device="cuda"), torch.cuda.synchronize
        def train():
            for _ in range(1000): state.neg_()
    """,
    "jax": """
        import jax
        state, flip = jax.numpy.ones(8), jax.jit(lambda x: -x)
        def wait(): state.block_until_ready()
        def train():
            global state
            for _ in range(200): state = flip(state)
    """,
}


@pytest.mark.parametrize("framework", LOOPS)
def test_a_capture_leaves_no_profiler_behind_to_slow_each_launch(user, framework):
    loop = """
        import json, statistics
        took = []
        for step in mldiag.steps(range(500)):
            began = time.perf_counter()
            train(), wait()
            took.append(time.perf_counter() - began)
        print(json.dumps([statistics.median(each) for each in (took[50:200], took[200:205], took[300:])]))
    """
    done = user.run(user.script(SMALL_KERNELS[framework], loop), "--profile", "200-204")
    before, during, after = json.loads(done.stdout)
    figure(framework, before=before, during=during, after=after, cost=after / before - 1)
    assert ([profile.state for profile in user.latest().profiles], warnings_in(done.stderr)) == (["done"], [])
    assert after < 1.1 * before


@pytest.mark.parametrize("framework", LOOPS)
def test_the_results_are_those_of_the_bare_loop(user, framework):
    loop = """
        import json
        for step in range(300):
            if step == 50:
                wait()
                began = time.perf_counter()
            loss = train()
            if step % 10 == 0: loss.item()
        wait()
        print(json.dumps([(time.perf_counter() - began) / 250, float(loss.item())]))
    """
    script = user.script(LOOPS[framework], loop)
    (bare, expected), (wrapped, loss) = (json.loads(run(script).stdout) for run in (user.call, user.run))
    figure(framework, bare=bare, wrapped=wrapped, cost=wrapped / bare - 1)
    assert loss == pytest.approx(expected, rel=1e-3)


@pytest.mark.shares_the_gpu
def test_captures_in_a_row_and_at_the_exit_all_hold_kernels_beside_graphs_and_nccl(user):
    script = user.script("""
        import torch, torch.distributed as dist
        torch.cuda.set_device(0)
        dist.init_process_group("nccl", init_method=f"file://{os.getcwd()}/group", rank=0, world_size=1)
        state, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            state += 1
        batches = torch.utils.data.DataLoader(torch.ones(60, 8), num_workers=2, pin_memory=True)
        for batch in mldiag.steps(batches):
            graph.replay()
            state += batch[0].cuda(non_blocking=True)
            dist.all_reduce(state)
            metrics.record("state", state[0])
        print(state[0].item())
    """)
    windows = ", ".join(f"{first}-{first + 2}" for first in range(3, 60, 6))
    done = user.run(script, "--profile", windows, env={"NCCL_SOCKET_IFNAME": "lo"}, timeout=60)
    kernels = [
        sum(event.get("cat") == "kernel" for event in chrome_events(profile.path))
        for profile in user.latest().profiles
    ]
    figure("in a row", kernels=kernels, log=done.stderr[-600:])
    assert (done.stdout, warnings_in(done.stderr), len(kernels)) == ("120.0\n", [], 10)
    assert min(kernels) >= 6
