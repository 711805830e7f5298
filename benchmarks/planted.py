"""A small real training loop, in which a cause of slowness can be planted.

    python benchmarks/planted.py FRAMEWORK CAUSE STEPS

The tests train with it too.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import mldiag
from mldiag import metrics

WIDTH, BATCH, LAYERS = 512, 256, 3
SORTED = {"jax": 64, "torch": 128, "tensorflow": 256}  # rows of the batch: enough for a slowdown
SORTS = 1
LEARNING_RATE = 0.5
DELAY = 0.006
RECOMPILE_EVERY = 25
STEPS_IN_A_TURN = 5
Step = Callable[[Any], Any]


def jax_step(cause: str) -> Step:
    import jax
    import jax.numpy as jnp

    def loss_of(weights: Any, inputs: Any) -> Any:
        hidden = inputs
        for layer in weights:
            hidden = jnp.tanh(hidden @ layer)
        extra = (
            jnp.sort(jnp.tile(inputs[: SORTED["jax"]], (SORTS, 1)))[:, 0].sum() if cause == "operation" else 0
        )
        return jnp.mean((hidden - inputs) ** 2) + 1e-9 * extra

    @jax.jit
    def update(weights: Any, inputs: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(weights, inputs)
        return jax.tree.map(
            lambda weight, gradient: weight - LEARNING_RATE * gradient, weights, gradients
        ), loss

    state = [list(jax.random.normal(jax.random.key(0), (LAYERS, WIDTH, WIDTH)) / WIDTH**0.5)]

    def step(inputs: Any) -> Any:
        state[0], loss = update(state[0], inputs)
        return float(loss)

    return step


def torch_step(cause: str) -> Step:
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = (each for _ in range(LAYERS) for each in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh()))
    model: Any = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    if os.environ.get("PLANTED_COMPILE"):
        torch._dynamo.config.recompile_limit = 1000
        model = torch.compile(model, backend="aot_eager", dynamic=False)

    def step(batch: Any) -> Any:
        inputs = torch.from_numpy(batch)
        loss = torch.mean((model(inputs) - inputs) ** 2)
        if cause == "operation":
            loss = loss + 1e-9 * torch.sort(inputs[: SORTED["torch"]].repeat(SORTS, 1)).values[:, 0].sum()
        if cause == "slow_rank" and os.environ["RANK"] == "1":
            time.sleep(3 * DELAY)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def tensorflow_step(cause: str) -> Step:
    import tensorflow as tf

    weights = [tf.Variable(tf.random.normal((WIDTH, WIDTH), seed=n) / WIDTH**0.5) for n in range(LAYERS)]

    @tf.function(autograph=False)
    def update(inputs: Any) -> Any:
        with tf.GradientTape() as tape:
            hidden = inputs
            for layer in weights:
                hidden = tf.tanh(hidden @ layer)
            loss = tf.reduce_mean((hidden - inputs) ** 2)
        gradients = tape.gradient(loss, weights)
        if cause == "operation":
            loss += 1e-9 * tf.reduce_sum(tf.sort(tf.tile(hidden[: SORTED["tensorflow"]], (SORTS, 1)))[:, 0])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.assign_sub(LEARNING_RATE * gradient)
        return loss

    return lambda inputs: float(update(inputs))


def batches(cause: str, first: int, last: int) -> Iterator[Any]:
    import numpy

    data = numpy.random.default_rng(0).standard_normal((BATCH, WIDTH), dtype="float32")
    for step in range(first, last):
        if cause == "input":
            time.sleep(DELAY)
        yield data[: BATCH - (step // RECOMPILE_EVERY if cause == "compile" else 0)]  # a new shape compiles


@contextlib.contextmanager
def turns() -> Iterator[Callable[[int], None]]:
    """Takes turns with other runs, which pass a byte around the pipes that ``PLANTED_TURNS`` names."""
    pipes = [
        os.open(path, os.O_RDWR) for path in os.environ.get("PLANTED_TURNS", "").split(os.pathsep) if path
    ]

    def take_turns(step: int) -> None:
        if pipes and step % STEPS_IN_A_TURN == 0:
            with mldiag.phase("turn"):
                os.write(pipes[1], b"." if step else b"")
                os.read(pipes[0], 1)

    yield take_turns
    if pipes:  # one more lap, so that nobody's exit slows the last steps of the others
        take_turns(STEPS_IN_A_TURN)
        os.write(pipes[1], b".")


def train(
    framework: str, cause: str, steps: int, take_turns: Callable[[int], None] = lambda step: None
) -> None:
    """Trains. With ``restart``, it dies near the end and then resumes from an early checkpoint."""
    step, restarted = (
        globals()[f"{framework}_step"](cause),
        cause == "restart" and os.path.exists("checkpoint"),
    )
    first = steps // 10 if restarted else 0
    for number, inputs in enumerate(mldiag.steps(batches(cause, first, steps), start=first), first):
        take_turns(number)
        began = time.perf_counter()
        metrics.record({metrics.LOSS: step(inputs)})
        if cause == "a_fifth_slower":
            until = began + 1.2 * (time.perf_counter() - began)
            while time.perf_counter() < until:
                pass
        if cause == "restart" and not restarted and number == steps * 9 // 10:
            open("checkpoint", "w").close()
            os._exit(1)
    if restarted:
        os.remove("checkpoint")


if __name__ == "__main__":
    with turns() as take_turns:
        train(sys.argv[1], sys.argv[2], int(sys.argv[3]), take_turns)
