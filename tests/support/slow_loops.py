"""Training loops with and without a planted waste, whose line ends in the comment "slow"."""

import textwrap
from typing import NamedTuple

# `steps` makes each loop last about as long on a busy machine as on an idle one.
_COMMON = """
import itertools, pickle, queue, threading, time
import numpy as np
def steps(least=12, seconds=0.8):
    for step in itertools.count():
        if step == 3: until = time.monotonic() + seconds
        if step >= least and time.monotonic() > until: return
        yield step
def tally(count=600_000):
    return sum(number % 7 for number in range(count))  # slow
"""
PRELUDES = {
    "torch": """
        import torch
        from torch.utils.data import DataLoader, Dataset, TensorDataset
        model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
        optimizer = torch.optim.SGD(model.parameters(), 0.01) if "by hand" not in __file__ else None
        X, Y = torch.randn(512, 512), torch.randint(10, (512,))
        def update(x, y):
            loss = torch.nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss
    """,
    "jax": """
        import jax, jax.numpy as jnp
        weights = [jnp.full((512, 512), 0.001), jnp.full((512, 10), 0.001)]
        X = jnp.ones((512, 512))
        def loss_of(weights, x): return jnp.square(jnp.tanh(x @ weights[0]) @ weights[1] - 1).mean()
        @jax.jit
        def update(weights, x):
            loss, slopes = jax.value_and_grad(loss_of)(weights, x)
            return [weight - 0.01 * slope for weight, slope in zip(weights, slopes)], loss
    """,
    "tensorflow": """
        import keras, tensorflow as tf
        from keras.layers import Dense
        model = keras.Sequential([keras.Input((512,)), Dense(512, "relu"), Dense(1)])
        model.compile("sgd", "mse")
        X, Y = np.ones((1024, 512), "float32"), np.ones((1024, 1), "float32")
        spec = (tf.TensorSpec(X.shape), tf.TensorSpec(Y.shape))
        optimizer = keras.optimizers.SGD()
        @tf.function
        def update(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x) - y))
            optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
            return loss
    """,
}


class Loop(NamedTuple):
    framework: str
    kind: str | None  # of its first finding
    function: str | None  # that the finding names
    body: str

    @property
    def source(self):
        return _COMMON + textwrap.dedent(PRELUDES[self.framework]) + textwrap.dedent(self.body)


_IMAGES = """
    class Images(Dataset):
        def __len__(self): return 10**6
        def __getitem__(self, index):
            tally(400_000)
            return X[index % 512], Y[index % 512]
"""
LOOPS = {
    "torch": Loop("torch", None, None, """
        for step, (x, y) in zip(steps(), DataLoader([(X, Y)] * 10**4, batch_size=None)):
            print(step, update(x, y).item())
        torch.save(model.state_dict(), "model.pt")
        tally(5_000_000)
    """),
    "torch by hand": Loop("torch", None, None, """
        first, second = (torch.randn(512, 512, requires_grad=True) for _ in range(2))
        def net(x): return (x @ first).tanh() @ second
        for step in steps():
            guess = net(X)
            loss = guess.square().mean()
            loss.backward()
            with torch.no_grad():
                for weight in (first, second):
                    weight -= 1e-4 * weight.grad
                    weight.grad = None
    """),
    "torch with a costly loss": Loop("torch", None, None, """
        def spread(out): return (out @ out.T @ X @ X).mean()
        for step in steps():
            out = model(X)
            loss = spread(out) * 1e-9
            loss.backward()
            optimizer.step()
    """),
    "torch with its loss in an attribute and a list": Loop("torch", None, None, """
        class Trainer:
            def compare(self):
                self.losses = []
                self.losses.append((self.out @ self.out.T @ X @ X).mean() * 1e-9)
            async def train(self):
                for step in steps():
                    self.out = model(X)
                    self.compare()
                    sum(self.losses).backward()
                    optimizer.step()
        import asyncio
        asyncio.run(Trainer().train())
    """),
    "torch with products before its modules": Loop("torch", None, None, """
        def batch_features(x): return x @ X @ X @ X / 1e4
        for step in steps():
            update(batch_features(X), Y)
    """),
    "torch with rollouts": Loop("torch", None, None, """
        def evaluate_policy():
            with torch.no_grad():
                return [model(X).argmax(1) for _ in range(10)]
        for round in steps(least=6):
            actions = evaluate_policy()
            for chosen in actions[:2]:
                update(X, chosen)
    """),
    "torch with one long pause": Loop("torch", None, None, """
        for step in steps(least=30):
            update(X, Y)
            if step == 20: time.sleep(1)
    """),
    "torch loader": Loop("torch", "input", "tally", _IMAGES + """
    for step, (x, y) in zip(steps(), DataLoader(Images(), 2)):
        update(x, y)
    """),
    "torch workers": Loop("torch", "input", "tally", _IMAGES + """
    def heartbeat(): time.sleep(600)
    threading.Thread(target=heartbeat, daemon=True).start()
    for step, (x, y) in zip(steps(seconds=1.5), DataLoader(Images(), 2, num_workers=1)):
        update(x, y)
    """),
    "torch batch function": Loop("torch", "input", "assemble", """
        def assemble():
            time.sleep(0.05)  # slow
            return X, Y
        for step in steps():
            x, y = assemble()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
    """),
    "torch batch in an attribute": Loop("torch", "input", "advance", """
        class Trainer:
            def advance(self):
                time.sleep(0.08)  # slow
                self.x = X
            def optimize(self): update(self.x, Y)
        trainer = Trainer()
        for step in steps():
            trainer.advance()
            trainer.optimize()
    """),
    "torch prefetching thread": Loop("torch", "input", "produce", """
        ready = queue.Queue(2)
        def produce():
            while True:
                time.sleep(0.06)  # slow
                ready.put((X, Y))
        threading.Thread(target=produce, daemon=True).start()
        for step in steps():
            x, y = ready.get()
            update(x, y)
    """),
    "torch python": Loop("torch", "python", "tally", """
        for step in steps():
            update(X, Y)
            tally()
    """),
    "torch with a tiny model": Loop("torch", "python", "<module>", """
        model, X = torch.nn.Linear(2, 10), X[:1, :2]
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in steps(least=6):
            update(X, Y[:1])
            np.sort(np.random.rand(10**7))  # slow
    """),
    "torch python that keeps the interpreter": Loop("torch", "python", "collect", """
        def collect():
            rows = list(map(str, range(600_000)))  # slow
        def other(): pass
        for step in steps(least=40):  # such a step gives only one sample
            update(X[:64], Y[:64])
            collect()
            other()
    """),
    "torch short python": Loop("torch", "python", "tally", """
        for step in steps():
            update(X[:8], Y[:8])
            tally(130_000)
    """),
    "torch small operations": Loop("torch", "python", "agreement", """
        def agreement(out):
            return sum(int(row.argmax() == label) for _ in range(10) for row, label in zip(out, Y))  # slow
        def train_step():
            out = model(X)
            score = agreement(out.detach())
            loss = torch.nn.functional.cross_entropy(out, Y)
            loss.backward()
            optimizer.step()
            return loss, score
        for step in steps(): train_step()
    """),
    "torch python in the model": Loop("torch", "python", "tally", """
        class Masked(torch.nn.Module):
            def forward(self, x): return x * (tally() > 0)
        model.append(Masked())
        for step in steps():
            update(X, Y)
    """),
    "torch beside a busy thread": Loop("torch", "python", "watch", """
        def watch():
            while not done: sum(range(1_500_000))  # slow
        done, watcher = False, threading.Thread(target=watch)
        watcher.start()
        for step in steps(least=7): update(X, Y)
        done = True
        watcher.join()
    """),
    "torch checkpoints": Loop("torch", "checkpoint", "keep", """
        def keep():
            for _ in range(3): torch.save([torch.zeros(2) for _ in range(500)], "state.pt")  # slow
        for step in steps():
            update(X, Y)
            if step % 2: keep()
    """),
    "torch evaluation": Loop("torch", "evaluation", "report", """
        def report():
            with torch.no_grad():
                return [model(X).mean() for _ in range(30)]  # slow
        for epoch in steps(least=6):
            for _ in range(2):
                update(X, Y)
            report()
    """),
    "torch evaluation in the training loop": Loop("torch", "evaluation", "run_epoch", """
        def run_epoch(count, trains):
            for _ in range(count):
                with torch.set_grad_enabled(trains):
                    loss = model(X).mean()  # slow
                if trains:
                    loss.backward()
                    optimizer.step()
        for epoch in steps(least=5):
            run_epoch(4, True)
            run_epoch(80, False)
    """),
    "jax": Loop("jax", None, None, """
        for step in steps():
            weights, loss = update(weights, X)
            print(step, float(loss))
    """),
    "jax that never waits": Loop("jax", None, None, """
        for step in range(100):
            weights, loss = update(weights, X)
        float(loss)
    """),
    "jax with hidden python": Loop("jax", None, None, """
        large = jnp.ones((8192, 512))
        for step in steps():
            weights, loss = update(weights, large)
            tally(100_000)
            float(loss)
    """),
    "jax generator": Loop("jax", "input", "tally", """
        def stream():
            for step in steps():
                yield X + tally() * 0
        for x in stream(): weights, loss = jax.block_until_ready(update(weights, x))
    """),
    "jax batch as an argument": Loop("jax", "input", "assemble", """
        def assemble():
            return np.random.rand(4096, 1024)[:512, :512].astype("float32")  # slow
        for step in steps():
            weights, loss = update(weights, assemble())
            float(loss)
    """),
    "jax python": Loop("jax", "python", "summarize", """
        def summarize(loss):
            return np.sort(np.random.rand(3_000_000) + loss)[0]  # slow
        for step in steps():
            weights, loss = update(weights, X)
            lowest = summarize(float(loss))
    """),
    "jax shapes": Loop("jax", "compile", "<module>", """
        for step in steps(least=16):
            weights, loss = update(weights, np.ones((8 + step, 512), "float32"))  # slow
    """),
    "jax checkpoints": Loop("jax", "checkpoint", "<module>", """
        for step in steps():
            weights, loss = update(weights, X)
            if step % 2:
                np.savez_compressed("state.npz", np.random.rand(200_000), *jax.device_get(weights))  # slow
    """),
    "jax evaluation": Loop("jax", "evaluation", "report", """
        measure = jax.jit(loss_of)
        def report(weights):
            return [float(measure(weights, X)) for _ in range(30)]  # slow
        report(weights)
        for step in steps():
            weights, loss = update(weights, X)
            if step % 2: report(weights)
    """),
    "keras": Loop("tensorflow", None, None, """
        model.fit(tf.data.Dataset.from_tensors((X, Y)).repeat(80), verbose=0, shuffle=False)
    """),
    "keras with hidden input": Loop("tensorflow", None, None, """
        import timeit
        x, y = np.tile(X, (4, 1)), np.tile(Y, (4, 1))
        forward = min(timeit.repeat(lambda: model(x), number=1, repeat=5))
        def stream():
            for _ in steps(30):
                time.sleep(forward)
                yield 0
        data = tf.data.Dataset.from_generator(stream, output_signature=tf.TensorSpec([], "int32"))
        batches = tf.data.Dataset.zip(data, tf.data.Dataset.from_tensors((x, y)).repeat())
        model.fit(batches.map(lambda _, batch: batch).prefetch(2), verbose=0, shuffle=False)
    """),
    "keras callback": Loop("tensorflow", "python", "tally", """
        class Counting(keras.callbacks.Callback):
            def on_train_batch_end(self, batch, logs=None): tally(1_200_000)
        data = tf.data.Dataset.from_tensors((X, Y)).repeat(20)
        model.fit(data, verbose=0, shuffle=False, callbacks=[Counting()])
    """),
    "keras generator": Loop("tensorflow", "input", "stream", """
        def stream():
            for _ in range(20):
                time.sleep(0.08)  # slow
                yield X, Y
        model.fit(tf.data.Dataset.from_generator(stream, output_signature=spec), verbose=0, shuffle=False)
    """),
    "tensorflow": Loop("tensorflow", None, None, """
        for step in steps():
            print(step, float(update(X, Y)))
    """),
    "tensorflow dataset": Loop("tensorflow", "input", "stream", """
        def stream():
            for _ in steps():
                time.sleep(0.08)  # slow
                yield X, Y
        for x, y in tf.data.Dataset.from_generator(stream, output_signature=spec):
            update(x, y)
    """),
}  # fmt: skip
