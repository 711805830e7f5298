"""A ``train()`` for each framework, which runs one matrix product that a trace can be searched for."""

import gzip
import json
from pathlib import Path

from tests.support.traces import events, executions

MODELS = {
    "jax": """
        import jax, jax.numpy as jnp
        @jax.jit
        def train_step(matrix):
            return jnp.tanh(matrix @ matrix)
        state = train_step(jnp.eye(64))
        def train():
            train_step(state).block_until_ready()
    """,
    "torch": """
        import torch
        torch.set_num_threads(1)
        state = torch.eye(64)
        def train():
            state @ state
    """,
    "tensorflow": """
        import tensorflow as tf
        state = tf.eye(64)
        @tf.function
        def train_step(matrix):
            return tf.matmul(matrix, matrix, name="product")
        def train():
            train_step(state).numpy()
        train()
    """,
}


def chrome_events(folder, stem="*"):
    (path,) = Path(folder).glob(f"{stem}.trace.json.gz")
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def products(framework, folder):
    """Counts how many times ``train`` ran, in the file that XProf opens."""
    if framework == "jax":
        return executions(folder, "train_step")
    wanted = {"torch": ("aten::mm", "aten.mm"), "tensorflow": ("product",)}[framework]
    return sum(name.startswith(wanted) for name, _ in events(folder))


# Records tensors on ``device`` that are then changed or freed.
CHANGING_VALUES = """
    import gc, weakref, torch
    weight = torch.ones(3, requires_grad=True, device=device)
    counter = torch.zeros((), device=device)
    for step in mldiag.steps(range(5)):
        hidden = weight * 2
        loss = (hidden * hidden).sum()
        metrics.record({"loss": loss, "counter": counter})
        counter += 1
        graph = weakref.ref(loss)
        del hidden, loss
        gc.collect()
        assert graph() is None
"""

# Trains on several gloo ranks until a file named "stop" appears.
GLOO_LOOP = """
    import os, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    stop = torch.zeros(1)
    while not stop:
        model(torch.ones(4, 16)).sum().backward()
        optimizer.step()
        time.sleep(0.03)
        stop += os.path.exists("stop")
        dist.all_reduce(stop)
    dist.destroy_process_group()
"""
