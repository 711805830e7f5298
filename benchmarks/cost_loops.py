"""The training loops of cost.py: what each does first, and what it does in a step."""

from __future__ import annotations

import textwrap
import timeit

from benchmarks.turns import loop_source

# It fills the step with work that holds the GIL, and that a thread can interrupt every few microseconds.
# Hashing takes the same time in every process, whereas plain Python's speed depends on its memory's layout.
_FILLER = """
import hashlib
def fill(rounds, block=bytes(2000)):  # hashlib releases the GIL from 2,048 bytes on
    for _ in range(rounds):
        hashlib.md5(block)
"""
LOOPS = {
    "PyTorch": (
        """
import torch
from torch import nn
torch.manual_seed(0)
blocks = [nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU()) for _ in range(4)]
model = nn.Sequential(*blocks, nn.Linear(64, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
data = torch.utils.data.TensorDataset(torch.randn(8192, 64), torch.randint(10, (8192,)))
loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True)
batches = (batch for epoch in itertools.count() for batch in loader)
""",
        """\
optimizer.zero_grad()
loss = nn.functional.cross_entropy(model(x), y)
loss.backward()
optimizer.step()
loss = loss.item()
""",
    ),
    "JAX": (
        """
import flax.linen as nn, jax, numpy, optax
model = nn.Sequential([*(each for _ in range(4) for each in (nn.Dense(64), nn.relu)), nn.Dense(10)])
X, Y = numpy.random.default_rng(0).standard_normal((256, 32, 64), "float32"), numpy.arange(32) % 10
batches = ((x, Y) for x in itertools.cycle(X))
optimizer, params = optax.adamw(1e-5), jax.jit(model.init)(jax.random.key(0), X[0])
state = optimizer.init(params)
@jax.jit
def update(params, state, x, y):
    loss_of = lambda params: optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), y).mean()
    loss, gradients = jax.value_and_grad(loss_of)(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state, loss
""",
        "params, state, loss = update(params, state, x, y)\nloss = float(loss)\n",
    ),
    "TensorFlow": (
        """
import keras, tensorflow as tf
keras.utils.set_random_seed(0)
hidden = [keras.layers.Dense(64, activation="relu") for _ in range(4)]
model = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(10)])
optimizer = keras.optimizers.AdamW(1e-5)
optimizer.build(model.trainable_variables)
data = tf.data.Dataset.from_tensor_slices((tf.random.normal((8192, 64)), tf.range(8192) % 10))
batches = iter(data.repeat().batch(32, drop_remainder=True))
@tf.function
def update(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True)))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss
""",
        "loss = float(update(x, y))\n",
    ),
}


def source(framework: str, rounds: int, traceml: bool = False) -> str:
    """Returns a loop whose step ends with so many rounds of the filler."""
    setup, step = LOOPS[framework]
    step += f"fill({rounds})\n"
    if traceml:  # the lines that its README gives for a plain loop
        setup = f'import traceml_ai as traceml\ntraceml.init(mode="auto")\n{setup}'
        step = f"with traceml.trace_step(model):\n{textwrap.indent(step, '    ')}"
    printed = 'if step % 10 == 0:\n    print(f"step {step}: loss {loss:.4f}")'
    return loop_source(_FILLER + setup, f"x, y = next(batches)\n{step}{printed}")


def seconds_a_round() -> float:
    """Times the filler."""
    return min(timeit.repeat("fill(1000)", _FILLER, number=1, repeat=20)) / 1000
