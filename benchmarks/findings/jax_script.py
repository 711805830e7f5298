"""Writes a JAX loop with Flax and Optax."""

from __future__ import annotations

from benchmarks.findings.scripts import (
    DUE,
    NOW_AND_THEN,
    PADDED,
    STAGE,
    Parts,
    loop,
    nested,
    numpy_batches,
    stop,
)
from benchmarks.findings.trials import Trial

_MODELS = {
    "dense": """
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                x = nn.Dense(256)(x.reshape(len(x), -1, 8))
                for _ in range(3):
                    x = x + nn.Dense(256)(nn.gelu(nn.Dense(512)(x)))
                return nn.Dense(10)(x.mean(1))
    """,
    "convolution": """
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                x = x.reshape(len(x), 16, 16, 1)
                for _ in range(3):
                    x = nn.relu(nn.Conv(48, (3, 3))(x))
                return nn.Dense(10)(x.mean((1, 2)))
    """,
}
_STEP = """
    model, optimizer = Net(), optax.sgd(0.01, momentum=0.9)
    predict = jax.jit(model.apply)
    initial = jax.jit(model.init)(jax.random.key(0), X[:BATCH])


    @functools.partial(jax.jit, static_argnames="scale")
    def train_step(params, state, x, y, scale=1.0):
        def loss_of(params):
            logits = model.apply(params, x[:, :256])
            return scale * optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

        loss, gradients = jax.value_and_grad(loss_of)(params)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, loss
"""
_EVALUATE = """
    def {name}(predict, params, batches):
        right = 0
        for _ in range(batches):
            x, y = np.ones((32, 256), "float32"), np.zeros(32)
            right += int((np.asarray(predict(params, x)).argmax(1) == y).sum())
        return right / (32 * batches)
"""
_SAVES = (
    """
    def {name}(tree, copies):
        for number in range(copies):
            with open(f"state-{{number % 3}}.pkl", "wb") as file:
                pickle.dump(jax.device_get(tree), file)
    """,
    """
    def {name}(tree, copies):
        for number in range(copies):
            arrays = [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]
            np.savez_compressed(f"state-{{number % 3}}.npz", *arrays)
    """,
)


def parts(trial: Trial) -> Parts:
    name, arguments = trial.function, "params, state, x, y"
    before = after = function = plant = ""
    if trial.kind == "compile":
        plant = "train_step(params, state, x, y, np.random.rand())[2].block_until_ready()"
        before = STAGE
        if trial.style == "static":
            arguments += ", scale=0.99**stage"
        else:
            before += f"\n{PADDED}"
    elif trial.kind == "checkpoint":
        function, after = _SAVES[trial.number % 2], nested(DUE, f"{name}((params, state), args.amount)")
        plant = f"{name}((params, state), n)"
    elif trial.kind == "evaluation":
        function, after = _EVALUATE, nested(DUE, f'print("accuracy", {name}(predict, params, args.amount))')
        plant = f"{name}(predict, params, n)"
    if trial.evaluates:
        after = nested(NOW_AND_THEN, 'print("accuracy", evaluate(predict, params, 2))')
    definitions = [
        _MODELS[trial.model],
        numpy_batches(trial),
        _EVALUATE.format(name="evaluate") if trial.evaluates else "",
        _STEP,
        "args = stopwatch.options()",
    ]
    main = [
        "params, state = initial, optimizer.init(initial)",
        "batches = stream()" if trial.loader == "generator" else "",
        loop(trial, before, f"params, state, loss = train_step({arguments})", after),
        "loss.block_until_ready()",
        stop(trial, plant),
        'np.savez("final.npz", *jax.tree.leaves(params))' if trial.saves else "",
    ]
    imports = "import functools\nimport flax.linen as nn\nimport jax\nimport optax"
    return Parts(imports, definitions, main, function.format(name=name))
