"""Writes a script that trains with Keras' ``fit``, or with a loop around a ``GradientTape``."""

from __future__ import annotations

from benchmarks.findings.scripts import (
    DUE,
    NOW_AND_THEN,
    PADDED,
    STAGE,
    Parts,
    block,
    loop,
    nested,
    numpy_batches,
    slowed,
    stop,
)
from benchmarks.findings.trials import Trial

_IMPORTS = "import keras\nimport tensorflow as tf\nfrom keras import layers"
_MODELS = {
    "dense": """
        model = keras.Sequential([
            keras.Input((256,)), layers.Reshape((32, 8)),
            *[layers.Dense(512, activation="relu") for _ in range(4)],
            layers.GlobalAveragePooling1D(), layers.Dense(10),
        ])
    """,
    "convolution": """
        model = keras.Sequential([
            keras.Input((256,)), layers.Reshape((16, 16, 1)),
            *[layers.Conv2D(64, 3, padding="same", activation="relu") for _ in range(3)],
            layers.GlobalAveragePooling2D(), layers.Dense(10),
        ])
    """,
}
_TRAINING = """
    optimizer = keras.optimizers.SGD(0.01, momentum=0.9)
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
"""
_STEP = """
    optimizer.build(model.trainable_variables)


    @tf.function
    def train_step(x, y, scale=1.0):
        with tf.GradientTape() as tape:
            loss = scale * loss_of(y, model(x[:, :256], training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss
"""
_EVALUATE = """
    def {name}(model, batches):
        x, y = np.ones((32, 256), "float32"), np.zeros(32)
        return np.mean([model.test_on_batch(x, y) for _ in range(batches)])
"""
_SAVE = """
    def {name}(model, copies):
        for number in range(copies):
            model.save(f"state-{{number % 3}}.keras")
"""
_DATASET = "tf.data.Dataset.from_tensor_slices((X, Y)).repeat().batch(BATCH, drop_remainder=True)"


def _loader(trial: Trial) -> tuple[str, str]:
    """Returns the loader's definitions, and the statement that makes ``batches``."""
    if trial.loader in ("generator", "function"):
        return numpy_batches(trial), "batches = stream()" if trial.loader == "generator" else ""
    if trial.loader == "tf.data":
        return "", f"batches = {_DATASET}.prefetch(2)"
    x = slowed(trial, "input", "x")
    if trial.loader == "py_function":
        x = f"tf.ensure_shape(tf.py_function(lambda x: {x}, [x], tf.float32), x.shape)"
    return nested("def prepare(x, y):", f"return {x}, y"), f"batches = {_DATASET}.map(prepare).prefetch(2)"


def tape_parts(trial: Trial) -> Parts:
    loader, batches = _loader(trial)
    arguments, before, after, plant = "x, y", "", "", ""
    if trial.kind == "compile":
        plant = "train_step(x, y, np.random.rand())"
        before = STAGE
        if trial.style == "static":
            arguments += ", 0.99**stage"
        else:
            before += f"\n{PADDED}"
    if trial.evaluates:
        after = nested(NOW_AND_THEN, 'print("val_loss", float(loss_of(Y[:64], model(X[:64]))))')
    main = [
        batches,
        loop(trial, before, f"loss = train_step({arguments})", after),
        stop(trial, plant),
        'model.save("final.keras")' if trial.saves else "",
    ]
    definitions = [loader, _MODELS[trial.model], _TRAINING, _STEP, "args = stopwatch.options()"]
    return Parts(_IMPORTS, definitions, main)


def fit_parts(trial: Trial) -> Parts:
    loader, batches = _loader(trial)
    name, callbacks, length = trial.function, "[Progress()]", "steps_per_epoch=args.steps"
    action = function = plant = ""
    if trial.kind == "python":
        action = slowed(trial, "python", "logs")
    elif trial.style == "callback":
        function = _SAVE if trial.kind == "checkpoint" else _EVALUATE
        action, plant = nested(DUE, f"{name}(self.model, args.amount)"), f"{name}(model, n)"
    elif trial.kind == "checkpoint":
        saver = 'keras.callbacks.ModelCheckpoint("state.keras", save_freq=args.every)'
        callbacks = f"[{saver}, Progress()] if args.every else [Progress()]"
        plant = '[model.save("state.keras") for _ in range(n)]'
    elif trial.kind == "evaluation":
        held_out = f"{_DATASET}.take(args.amount) if args.every else None"
        length = "steps_per_epoch=args.every or args.steps, epochs=args.steps // (args.every or args.steps)"
        length += f", validation_data={held_out}"
        plant = "[model.test_on_batch(X[:BATCH], Y[:BATCH]) for _ in range(n)]"
    if trial.evaluates:
        length = f"steps_per_epoch=args.steps // 2, epochs=2, validation_data={_DATASET}.take(2)"
    method = nested("def on_train_batch_end(self, step, logs=None):", action, "stopwatch.tick()")
    definitions = [
        loader,
        nested("class Progress(keras.callbacks.Callback):", method),
        _MODELS[trial.model],
        block(_TRAINING, "model.compile(optimizer, loss_of)", "args = stopwatch.options()"),
    ]
    verbose = 2 if trial.output == "now and then" else 1
    main = [
        batches,
        f"model.fit(batches, {length}, callbacks={callbacks}, verbose={verbose})",
        stop(trial, plant),
        'model.save("final.keras")' if trial.saves else "",
    ]
    return Parts(_IMPORTS, definitions, main, function.format(name=name))
