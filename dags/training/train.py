"""Trains a small JAX network on data that it generates."""

import argparse

import jax
import jax.numpy as jnp

import mldiag
from mldiag import metrics

BATCH, FEATURES, HIDDEN = 2048, 16, 256


def predict(weights, inputs):
    return (jnp.tanh(inputs @ weights["hidden"]) @ weights["output"]).squeeze(-1)


def make_batch(key):
    inputs = jax.random.normal(key, (BATCH, FEATURES))
    return inputs, jnp.sin(inputs[:, 0]) + 0.5 * inputs[:, 1] - jnp.tanh(inputs[:, 2])


@jax.jit
def train_step(weights, key, learning_rate):
    key, batch_key = jax.random.split(key)
    inputs, targets = make_batch(batch_key)
    loss, gradients = jax.value_and_grad(lambda w: jnp.mean((predict(w, inputs) - targets) ** 2))(weights)
    norm = jnp.sqrt(sum(jnp.sum(gradient**2) for gradient in gradients.values()))
    return jax.tree.map(lambda w, g: w - learning_rate * g, weights, gradients), key, loss, norm


def train(steps=300, learning_rate=0.02):
    key, first, second = jax.random.split(jax.random.key(0), 3)
    weights = {
        "hidden": jax.random.normal(first, (FEATURES, HIDDEN)) / FEATURES**0.5,
        "output": jax.random.normal(second, (HIDDEN, 1)) / HIDDEN**0.5,
    }
    for step in mldiag.steps(range(steps)):
        weights, key, loss, norm = train_step(weights, key, learning_rate)
        metrics.record(
            {metrics.LOSS: loss, metrics.GRADIENT_NORM: norm, metrics.LEARNING_RATE: learning_rate}
        )
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.4f}", flush=True)
    return float(loss)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--learning-rate", type=float, default=0.02)
    print(f"{train(**vars(parser.parse_args())):.4f}")
