"""Training steps of about 10 ms on a large GPU, which the host dispatches in far less."""

# Each defines ``train()``, which returns the loss on the device, and ``wait()``.
LOOPS = {
    "torch": """
        import torch
        torch.manual_seed(0)
        layers = [torch.nn.Linear(8192, 8192, bias=False, device="cuda") for _ in range(2)]
        model = torch.nn.Sequential(*layers).bfloat16()
        batch = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        wait = torch.cuda.synchronize
        def train():
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            return loss
        model(batch).square().mean().backward(), wait()
    """,
    "jax": """
        import functools, jax, jax.numpy as jnp
        batch = jax.random.normal(jax.random.key(0), (8192, 8192), jnp.bfloat16)
        weights = [batch / 90, batch.T / 90]
        @functools.partial(jax.jit, donate_argnums=0)
        def train_step(weights, batch):
            loss, slopes = jax.value_and_grad(lambda w: jnp.square(batch @ w[0] @ w[1]).mean())(weights)
            return [weight - 0.1 * slope for weight, slope in zip(weights, slopes)], loss
        def train():
            global weights
            weights, loss = train_step(weights, batch)
            return loss
        def wait(): jax.block_until_ready(weights)
        train(), wait()
    """,
}
FLOPS_PER_STEP = 5 * 2 * 8192**3  # two products forward, and three backward


def figure(name, **values):
    """Prints a measurement, which ``pytest -rP`` shows."""
    print("figure", name, values)
