"""Trains a small JAX network, slowly on purpose. It does not import mldiag. With --fixed it is healthy."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

BATCH, FEATURES, HIDDEN = 2048, 64, 512


def normalize(batch):
    """The mistake: a Python loop over rows in every step, where NumPy could take all the data once."""
    rows = []
    for row in batch:
        rows.append((row - row.mean()) / row.std())
    return np.stack(rows)


def loss_of(weights, inputs):
    outputs = jnp.tanh(inputs @ weights["hidden"]) @ weights["output"]
    return jnp.mean((outputs.squeeze(-1) - jnp.sin(inputs[:, 0])) ** 2)


@jax.jit
def train_step(weights, inputs):
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs)
    return jax.tree.map(lambda w, g: w - 0.02 * g, weights, gradients), loss


def train(steps, fixed):
    random = np.random.default_rng(0)
    data = random.normal(3, 2, (8, BATCH, FEATURES)).astype(np.float32)
    weights = {
        "hidden": jnp.asarray(random.normal(0, FEATURES**-0.5, (FEATURES, HIDDEN))),
        "output": jnp.asarray(random.normal(0, HIDDEN**-0.5, (HIDDEN, 1))),
    }
    if fixed:
        data = (data - data.mean(axis=-1, keepdims=True)) / data.std(axis=-1, keepdims=True)
    losses = []
    for step in range(steps):
        batch = data[step % len(data)]
        weights, loss = train_step(weights, batch if fixed else normalize(batch))
        losses.append(float(loss))
        if step % 50 == 0:
            print(f"step {step}: loss {np.mean(losses[-50:]):.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--fixed", action="store_true")
    train(**vars(parser.parse_args()))
