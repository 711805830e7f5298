"""Writes a plain PyTorch loop, for one process or for two ranks."""

from __future__ import annotations

from benchmarks.findings.scripts import (
    DUE,
    NOW_AND_THEN,
    STAGE,
    Parts,
    loop,
    nested,
    numpy_batches,
    slowed,
    stop,
)
from benchmarks.findings.trials import Trial

_MODELS = {
    "dense": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed = nn.Linear(32, 256)
                self.blocks = nn.ModuleList(
                    nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256))
                    for _ in range(5)
                )
                self.head = nn.Linear(256, 10)

            def forward(self, x):
                x = self.embed(x[:, :256].view(len(x), -1, 32))
                for block in self.blocks:
                    x = x + block(x)
                return self.head(x.mean(1))
    """,
    "convolution": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.features = nn.Sequential(
                    nn.Conv2d(1, 64, 3, padding=1), nn.ReLU(),
                    nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(),
                    nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(),
                )
                self.head = nn.Linear(64, 10)

            def forward(self, x):
                return self.head(self.features(x[:, :256].view(len(x), 1, -1, 16)).mean((2, 3)))
    """,
}
_EVALUATE = """
    def {name}(model, batches):
        model.eval()
        right = 0
        with torch.no_grad():
            for _ in range(batches):
                x, y = torch.randn(32, 256), torch.randint(10, (32,))
                right += (model(x).argmax(1) == y).sum().item()
        model.train()
        return right / (32 * batches)
"""
_SAVE = """
    def {name}(model, optimizer, copies):
        for number in range(copies):
            state = {{"model": model.state_dict(), "optimizer": optimizer.state_dict()}}
            torch.save(state, f"state-{{number % 3}}.pt")
"""
_RANKS = """
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
"""
_COMPILED = """
    torch._dynamo.config.recompile_limit = 256
    model = torch.compile(model, backend="aot_eager", dynamic=False)
"""


def _loader(trial: Trial) -> tuple[str, str]:
    """Returns the loader's definitions, and the statement that makes ``batches``."""
    if trial.loader in ("generator", "function"):
        return numpy_batches(trial), "batches = stream()" if trial.loader == "generator" else ""
    item, options = slowed(trial, "input", "X[index % len(X)]"), f"num_workers={trial.workers}"
    collate = ""
    if trial.loader == "collate":
        item, options = "X[index % len(X)]", "collate_fn=collate"
        collate = f"""
        def collate(samples):
            x, y = torch.utils.data.default_collate(samples)
            return {slowed(trial, "input", "x")}, y
        """
    definitions = f"""
        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return BATCH * args.steps

            def __getitem__(self, index):
                return {item}, Y[index % len(X)]

        {collate}
    """
    return definitions, f"batches = torch.utils.data.DataLoader(Samples(), BATCH, shuffle=True, {options})"


def parts(trial: Trial) -> Parts:
    ranks, name = trial.framework == "torchrun", trial.function
    loader, batches = _loader(trial)
    before = after = function = plant = ""
    if trial.kind == "compile":
        before = f"{STAGE}\nx = nn.functional.pad(x, (0, stage))"
        plant = "model(torch.randn(BATCH, next(sizes))).sum().backward()"
    elif trial.kind == "straggler":
        before = nested("if args.amount:", "x, y = resized(x, y, args.amount)")
        plant = "spare(torch.randn(n, 256)).sum().backward()"
    elif trial.kind == "checkpoint":
        function, after = _SAVE, nested(DUE, f"{name}(model, optimizer, args.amount)")
        plant = f"{name}(model, optimizer, n)"
    elif trial.kind == "evaluation":
        function, after = _EVALUATE, nested(DUE, f'print("accuracy", {name}(model, args.amount))')
        plant = f"{name}(model, n)"
    if trial.evaluates:
        after = nested(NOW_AND_THEN, 'print("accuracy", evaluate(model, 2))')
    resized = """
        def resized(x, y, more):
            rows = torch.arange(BATCH + more) % BATCH
            return x[rows], y[rows]
    """
    definitions = [
        _MODELS[trial.model],
        loader,
        resized if trial.kind == "straggler" else "",
        _EVALUATE.format(name="evaluate") if trial.evaluates else "",
        "torch.set_num_threads(1)\nmodel = Net()",
        "spare = Net()" if trial.kind == "straggler" else "",
        "sizes = iter(range(257, 399))" if trial.kind == "compile" else "",
        _RANKS if ranks else _COMPILED if trial.kind == "compile" else "",
        "optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)",
        "args = stopwatch.options()",
        nested(f"if torch.distributed.get_rank() != {trial.rank}:", "args.amount = 0")
        if trial.rank is not None
        else "",
    ]
    step = """
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    """
    tensors = "x, y = torch.from_numpy(x), torch.from_numpy(y)" if "DataLoader" not in batches else ""
    main = [
        batches,
        loop(trial, tensors, before, step, after, loss="loss.item()"),
        stop(trial, plant),
        'torch.save(model.state_dict(), "final.pt")' if trial.saves else "",
        "torch.distributed.barrier()\ntorch.distributed.destroy_process_group()" if ranks else "",
    ]
    return Parts("import torch\nfrom torch import nn", definitions, main, function.format(name=name))
