"""While a CUDA graph is captured, most CUDA calls from any other thread abort the capture."""

import pytest

from tests.support.gpu import figure
from tests.support.user import warnings_in

pytestmark = pytest.mark.shares_the_gpu


@pytest.mark.parametrize("stream", ["torch.cuda.default_stream()", "side"])
def test_pending_values_do_not_abort_a_graphs_capture(user, stream):
    script = user.script(f"""
        import torch
        side, total = torch.cuda.Stream(), torch.zeros((), device="cuda")
        for round in range(5):
            with torch.cuda.stream({stream}):
                torch.cuda._sleep(50_000_000)
                for _ in range(200):
                    metrics.record("total", total)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side):
                total += 1
                time.sleep(0.2)  # the values are fetched meanwhile
            graph.replay()
            torch.cuda.synchronize()
            torch.empty(1, pin_memory=True)  # PyTorch now looks at the events of the buffers that were freed
    """)
    done = user.run(script)
    assert user.latest().series("total").values == [n for n in range(5) for _ in range(200)]
    assert warnings_in(done.stderr) == []


def test_an_update_inside_a_graph_neither_starts_nor_stops_a_profiler_there(user):
    script = user.script("""
        import torch
        weight = torch.ones(4, device="cuda", requires_grad=True)
        weight.grad = torch.ones_like(weight)
        optimizer = torch.optim.SGD([weight], lr=1)
        for step in range(12):
            if step in (2, 4, 8):
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    optimizer.step()
                graph.replay()
            else:
                optimizer.step()
        print(weight[0].item())
    """)
    done = user.run(script, "--profile", "3-4, 7-10")
    figure("update", profiles=[(p.id, p.state, p.reason) for p in user.latest().profiles])
    assert (done.stdout, warnings_in(done.stderr)) == ("-11.0\n", [])
    assert "failed" not in [profile.state for profile in user.latest().profiles]


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_is_recorded_and_profiled(user, mode):
    script = user.script(f"""
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU()).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        loss_of = torch.compile(lambda x: model(x).square().mean(), mode={mode!r}, dynamic=False)
        losses = []
        for step in mldiag.steps(range(30)):
            optimizer.zero_grad()
            # Each new shape has its graphs captured, while the values of the step before are pending.
            loss = loss_of(torch.ones(8 + step // 10, 256, device="cuda"))
            loss.backward()
            optimizer.step()
            losses.append(loss.detach().clone())
            torch.cuda._sleep(50_000_000)
            metrics.record("loss", loss)
            for _ in range(300):
                metrics.record("again", loss)
        print([loss.item() for loss in losses])
    """)
    done = user.run(script, "--profile", "5-7, 19-23")
    run = user.latest()
    figure(mode, log=done.stderr[-1200:])
    assert (f"{run.series('loss').values}\n", warnings_in(done.stderr)) == (done.stdout, [])
    assert [profile.state for profile in run.profiles] == ["done", "done"]
