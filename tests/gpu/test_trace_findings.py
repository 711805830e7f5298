"""Wastes that only a trace shows, planted on a real GPU."""

import pytest

from mldiag.analysis.findings.stored import explain_run
from tests.support.gpu import figure

# Each defines ``train(batch)``, ``wait()``, and one batch both ``on_host`` and ``on_device``, in ``TYPE``.
MODELS = {
    "torch": """
        import torch
        kind = getattr(torch, TYPE)
        model = torch.nn.Sequential(*[torch.nn.Linear(SIZE, SIZE) for _ in range(2)]).to("cuda", kind)
        optimizer, wait = torch.optim.SGD(model.parameters(), lr=0.001), torch.cuda.synchronize
        on_device = torch.randn(8192, SIZE, device="cuda", dtype=kind)
        on_host = on_device.cpu()
        def train(batch):
            optimizer.zero_grad()
            loss = model(batch.cuda()).square().mean()
            loss.backward()
            optimizer.step()
            return loss
    """,
    "jax": """
        import jax, jax.numpy as jnp, numpy
        on_device = jax.random.normal(jax.random.key(0), (SIZE, SIZE), TYPE)
        on_host, weights = numpy.asarray(on_device), [on_device / 90, on_device.T / 90]
        def loss_of(weights, batch):
            for weight in weights:
                batch = jnp.tanh(jnp.dot(batch, weight, precision="highest" if TYPE == "float32" else None))
            return jnp.square(batch).mean()
        @jax.jit
        def train_step(weights, batch):
            loss, slopes = jax.value_and_grad(loss_of)(weights, batch)
            return [weight - 0.1 * slope for weight, slope in zip(weights, slopes)], loss
        def train(batch):
            global weights
            weights, loss = train_step(weights, batch)
            return loss
        def wait(): jax.block_until_ready(weights)
    """,
}
# By the kind of finding: the type, the layers' size, and a step.
PLANTS = {
    "copies": ("bfloat16", 8192, "train(on_host).item()"),
    "precision": ("float32", 4096, "train(on_device)"),
    None: ("bfloat16", 8192, "train(on_device)"),
}


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("framework", MODELS)
def test_the_planted_waste_comes_first_and_a_healthy_loop_has_none(user, framework, plant):
    kind, size, one_step = PLANTS[plant]
    loop = f"""
        {one_step}, wait()
        for step in mldiag.steps(range(40)):
            {one_step}
        wait()
    """
    user.run(user.script(f"TYPE, SIZE = {kind!r}, {size}", MODELS[framework], loop), "--profile", "20-25")
    found = explain_run(user.latest()).findings
    figure(f"{framework}, {plant}", findings=[each.text for each in found])
    timed = [each for each in found if each.share is not None]
    assert [each.kind for each in timed[:1]] == ([plant] if plant else [])
    assert all(each.share > 0.3 and each.source == "trace" for each in timed[:1])
    assert sum(each.share for each in timed) <= 1
