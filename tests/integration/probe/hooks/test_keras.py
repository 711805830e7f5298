"""Keras's ``fit``, in a script that knows nothing of mldiag."""

import json

import pytest

from mldiag import metrics
from tests.integration.probe.hooks.captures import captured, fetches, marked
from tests.support.scenarios import WITHOUT_TENSORFLOW
from tests.support.user import warnings_in

SCRIPT = """
    import json, threading
    import keras, numpy as np
    keras.utils.set_random_seed(0)
    x = np.random.rand(20, 3).astype("float32"); y = x.sum(1, keepdims=True)
    batches, threads = [], set()

    class Watcher(keras.callbacks.Callback):
        async_safe = True
        def on_train_batch_end(self, batch, logs):
            batches.append(logs["loss"]); threads.add(threading.current_thread() is threading.main_thread())

    def fit(*data, together=1, callbacks=(), **options):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse", metrics=["mae"], steps_per_execution=together)
        return model, model.fit(*data, verbose=0, callbacks=[Watcher(), *callbacks], **options).history

    # Steps 5 to 14: it resumes after an epoch of 5.
    saver = keras.callbacks.ModelCheckpoint("model.weights.h5", save_weights_only=True)
    halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    resumed = dict(initial_epoch=1, epochs=3, validation_data=(x, y), callbacks=[saver, halving])
    model, history = fit(x, y, batch_size=4, **resumed)
    threads.clear()  # Keras waits for each step when it has a ModelCheckpoint
    # Steps 15 to 24, in twos where the back end can.
    fit(x, y, batch_size=4, epochs=2, together=1 if keras.backend.backend() == "torch" else 2)
    # Steps 25 to 30, from data of unknown length.
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf
        fit(tf.data.Dataset.from_tensor_slices((x[:12], y[:12])).filter(lambda *_: True).batch(4), epochs=2)
    else:
        fit(((x[:4], y[:4]) for _ in range(6)), epochs=1)
    evaluated = model.evaluate(x, y, verbose=0, return_dict=True)
    print(json.dumps([history, sorted(batches), list(threads), evaluated]))
"""


@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_fit_gives_steps_logs_and_phases(user, backend):
    # With JAX, Keras imports TensorFlow as well, which must not be taken for the framework that trains.
    script = user.script(SCRIPT, prelude=WITHOUT_TENSORFLOW * (backend == "torch"))
    done = user.run(script, "--profile", "7-8, 21", env={"KERAS_BACKEND": backend})
    history, batches, on_main_thread, evaluated = json.loads(done.stdout)
    run = user.latest()
    assert warnings_in(done.stderr) == []
    assert on_main_thread == [backend == "tensorflow"]  # as without mldiag: only that one has no threads

    in_twos = list(range(15, 25)) if backend == "torch" else [16, 18, 19, 21, 23, 24]
    loss = run.series("loss")
    assert loss.steps == [*range(5, 15), *in_twos, *range(25, 31)] == run.series(metrics.STEP_TIME).steps
    assert sorted(loss.values) == batches
    assert [loss.values[4], loss.values[9]] == pytest.approx(history["loss"])
    for name in ("val_loss", "val_mae", "learning_rate"):
        assert (run.series(name).steps, run.series(name).values) == ([9, 14], history[name])
    assert run.series("phase/validation").steps == run.series("phase/checkpoint").steps == [9, 14]
    assert run.series("eval_loss").values == [evaluated["loss"]]
    assert run.step == 30
    in_one_go = (21, 21) if backend == "torch" else (20, 21)
    assert captured(run) == [(7, 8), in_one_go]
    assert (run.writers()[0].captures[0].profiler, marked(run.profiles[0])) == (backend, [7, 8])
    assert backend != "torch" or fetches(run.profiles[0]) == 2  # the first step's batch as well
