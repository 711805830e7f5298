"""Steps from PyTorch's optimizers, in scripts that know nothing of mldiag."""

import json

from mldiag import metrics
from tests.integration.probe.hooks.captures import captured, marked, torch_ranges, updates
from tests.support.user import warnings_in

# Imports take seconds, so each situation prints how far it moved the counter, and they share a process.
PRELUDE = """
import copy, json, pickle, sys, warnings
import torch
from torch.optim import SGD
torch.manual_seed(0)
found = {}
def net(): return torch.nn.Linear(3, 1)
def backward(model):
    loss = model(torch.ones(2, 3)).square().mean()
    loss.backward()
    return loss
def train(model, *optimizers, steps=5):
    for _ in range(steps):
        backward(model)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
def counter():
    current = sys.modules.get("mldiag.probe.current")
    return current.recorder.clock.next if current else 0
def situation(run):
    before = counter()
    run()
    found[run.__name__] = counter() - before
"""

SITUATIONS = """
    warnings.simplefilter("error")

    @situation
    def plain():
        model = net(); train(model, SGD(model.parameters()))

    @situation
    def two_optimizers():
        model = net(); train(model, SGD([model.weight]), torch.optim.Adam([model.bias]))

    @situation
    def critic_and_generator():
        model = net(); critic, generator = SGD([model.weight]), SGD([model.bias])
        for step in range(5):
            train(model, critic, *[generator] * (step % 2), steps=1)

    @situation
    def replaced():
        model = net()
        for _ in range(5):
            train(model, SGD(model.parameters()), steps=1)

    @situation
    def accumulation():
        model = net(); optimizer = SGD(model.parameters())
        for batch in range(15):
            backward(model)
            if batch % 3 == 2:
                optimizer.step()

    @situation
    def subclass():
        class Clipped(SGD):
            def step(self): return super().step()
        model = net(); train(model, Clipped(model.parameters()))

    @situation
    def wrapper():
        class Twice(torch.optim.Optimizer):
            def __init__(self, inner):
                super().__init__(inner.param_groups, {}); self.inner = inner
            def step(self): self.inner.step(); self.inner.step()
        model = net(); train(model, Twice(SGD(model.parameters())))

    @situation
    def groups_stepped_one_by_one():
        model = net(); optimizer = SGD([{"params": [model.weight]}, {"params": [model.bias]}, {"params": []}])
        groups = optimizer.param_groups
        for _ in range(5):
            backward(model)
            for optimizer.param_groups in ([groups[0]], [groups[1]]):
                optimizer.step()

    @situation
    def a_group_is_frozen():
        model = net(); optimizer = SGD([{"params": [model.weight]}, {"params": [model.bias]}])
        train(model, optimizer, steps=1); optimizer.param_groups.pop(); train(model, optimizer, steps=4)

    @situation
    def closure():
        model = net(); optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
        for _ in range(5):
            optimizer.step(lambda: (optimizer.zero_grad(), backward(model).detach())[1])

    @situation
    def skipped_by_the_scaler():
        model = net(); optimizer, scaler = SGD(model.parameters()), torch.amp.GradScaler("cpu")
        for step in range(5):
            optimizer.zero_grad()
            scaler.scale(model(torch.ones(3)).sum() * (float("inf") if step % 2 else 1)).backward()
            scaler.step(optimizer); scaler.update()
        assert scaler.get_scale() == 2**14

    @situation
    def scheduled_and_pickled():
        model = net(); optimizer = torch.optim.Adam(model.parameters())
        model, optimizer = pickle.loads(pickle.dumps((model, optimizer)))
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        for _ in range(5):
            train(model, optimizer, steps=1); schedule.step()
        print(optimizer.state_dict(), sorted(vars(optimizer)), model.weight.tolist())

    @situation
    def after_a_failed_step():
        model = net(); optimizer = SGD(model.parameters())
        try:
            optimizer.step(lambda: 1 / 0)
        except ZeroDivisionError:
            import traceback; sys.version_info >= (3, 11) and print(traceback.format_exc())
        train(model, optimizer)

    warnings.resetwarnings()
    from torch._dynamo.testing import CompileCounter

    @situation
    def compiled():
        model, compiler = net(), CompileCounter(); optimizer = torch.optim.Adam(model.parameters())
        step = torch.compile(lambda: optimizer.step(), backend=compiler)
        for _ in range(5):
            backward(model); step()
        print(compiler.frame_count, compiler.op_count, model.weight.tolist())

    @situation
    def one_graph():
        class Plain(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    weight.sub_(weight.grad)
        model, compiler = net(), CompileCounter(); optimizer = Plain(model.parameters(), {})
        step = torch.compile(lambda: optimizer.step(), backend=compiler, fullgraph=True)
        for _ in range(5):
            backward(model); step()
        print(compiler.frame_count, compiler.op_count, model.weight.tolist())

    @situation
    def in_backward_hooks():
        model = net(); optimizers = {weight: SGD([weight]) for weight in model.parameters()}
        for weight in optimizers:
            weight.register_post_accumulate_grad_hook(lambda weight: optimizers[weight].step())
        for _ in range(5):
            backward(model)

    print(json.dumps(found))
"""


def test_each_update_is_one_step_and_the_script_notices_nothing(user):
    script = user.script(SITUATIONS, prelude=PRELUDE)
    bare, wrapped = user.call(script), user.run(script)
    *output, counts = wrapped.stdout.splitlines()
    counts = json.loads(counts)
    assert counts == {**dict.fromkeys(counts, 5), "one_graph": 0}  # no Python runs inside one graph
    assert output == bare.stdout.splitlines()[:-1]
    assert warnings_in(wrapped.stderr) == []
    run = user.latest()
    assert run.step == sum(counts.values()) - 1 == run.series(metrics.STEP_TIME).steps[-1]


def test_a_window_holds_exactly_its_updates(user):
    script = user.script(
        """
        model = net(); optimizers = SGD([model.weight]), torch.optim.Adam([model.bias])
        for step in range(8):
            with torch.profiler.record_function(f"pass {step}"):
                backward(model)
            with torch.profiler.record_function("a range of the script's"):
                for optimizer in optimizers:
                    optimizer.step()
        del optimizers, optimizer
        model = net(); optimizers = {weight: SGD([weight]) for weight in model.parameters()}
        for weight in optimizers:
            weight.register_post_accumulate_grad_hook(lambda weight: optimizers[weight].step())
        for step in range(8, 13):
            with torch.profiler.record_function(f"pass {step}"):
                loss = model(torch.ones(3))
            loss.backward()
        """,
        prelude=PRELUDE,
    )
    user.run(script, "--profile", "0-1, 4-5, 10-11")
    run = user.latest()
    assert captured(run) == [(0, 1), (4, 5), (10, 11)]
    for profile in run.profiles:
        steps = [profile.first_step, profile.last_step]
        passes = [int(name.split()[1]) for name in torch_ranges(profile) if name.startswith("pass ")]
        assert (sorted(passes), marked(profile), updates(profile)) == (steps, steps, 4)
