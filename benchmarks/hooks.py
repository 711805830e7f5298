"""Measures what each hook costs per step and what attaching costs per process, as a Markdown table.

Two wrapped processes take turns at the same tiny loops, one of them with MLDIAG_DETECT=0. They run from
this file, with the frameworks of the Python that runs it.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator

ROUNDS = 9
_QUIET = {
    "OMP_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
Loop = Callable[[], float]  # runs once, and returns its seconds for each step
Row = tuple[str, list[float], list[float]]  # a name, and the seconds without and with


def timed(steps: int, work: Callable[[], object]) -> Loop:
    def loop() -> float:
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) / steps

    return loop


def repeated(steps: int, step: Callable[[int], object]) -> Loop:
    return timed(steps, lambda: [step(number) for number in range(steps)])


def keras_loop(steps: int) -> Loop:
    import keras
    import numpy as np

    model, data = keras.Sequential([keras.layers.Dense(1)]), np.ones((steps, 1), "float32")
    model.compile("sgd", "mse")
    return timed(steps, lambda: model.fit(data, data, batch_size=1, verbose=0, shuffle=False))


def marked_loop(mark: Callable[..., contextlib.AbstractContextManager[object]]) -> Loop:
    def step(number: int) -> None:
        with mark("train", step_num=number):
            pass

    return repeated(5000, step)


def torch_loops() -> dict[str, Loop]:
    import lightning
    import torch
    import transformers
    from torch.utils.tensorboard import SummaryWriter

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
            return {"loss": (x * self.weight).sum()}

        def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
            loss = self(**batch)["loss"]
            self.log("loss", loss)
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters())

    def with_lightning() -> None:
        off = ("logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary")
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, **dict.fromkeys(off, False))
        trainer.fit(Model(), torch.utils.data.DataLoader(data))

    def with_trainer() -> None:
        arguments = transformers.TrainingArguments(
            per_device_train_batch_size=1, num_train_epochs=1, logging_steps=10, save_strategy="no",
            report_to="none", use_cpu=True, disable_tqdm=True,
        )  # fmt: skip
        transformers.Trainer(Model(), arguments, train_dataset=data).train()

    data, writer = [{"x": torch.ones(())}] * 100, SummaryWriter("summaries")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    return {
        "PyTorch optimizer": repeated(2000, lambda _: optimizer.step()),
        "`Trainer`, logging every 10 steps": timed(len(data), with_trainer),
        "Lightning, one value a step": timed(len(data), with_lightning),
        "Keras on PyTorch": keras_loop(50),
        "`SummaryWriter.add_scalar`": repeated(500, lambda step: writer.add_scalar("loss", 1.0, step)),
    }


def jax_loops() -> dict[str, Loop]:
    import jax

    return {
        "JAX step annotation": marked_loop(jax.profiler.StepTraceAnnotation),
        "Keras on JAX": keras_loop(500),
    }


def tensorflow_loops() -> dict[str, Loop]:
    import tensorflow as tf

    return {
        "TensorFlow step annotation": marked_loop(tf.profiler.experimental.Trace),
        "Keras on TensorFlow": keras_loop(150),
    }


LOOPS = {"torch": torch_loops, "jax": jax_loops, "tensorflow": tensorflow_loops}


def serve(framework: str) -> None:
    """Answers each line of input, a loop's name, with that loop's time."""
    answers, sys.stdout = sys.stdout, sys.stderr
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    loops = LOOPS[framework]()
    for loop in loops.values():
        loop()
    print(json.dumps(list(loops)), file=answers, flush=True)
    for name in sys.stdin:
        print(loops[name.strip()](), file=answers, flush=True)


def interleaved(without: Loop, detected: Loop, rounds: int = ROUNDS) -> tuple[list[float], list[float]]:
    results: tuple[list[float], list[float]] = ([], [])
    for number in range(rounds):
        for side in (number % 2, 1 - number % 2):
            results[side].append((without, detected)[side]())
    return results


@contextlib.contextmanager
def wrapped(*arguments: str, **variables: str) -> Iterator[subprocess.Popen[str]]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, tempfile.TemporaryFile("w+") as errors:
        environment = {
            **{name: os.environ[name] for name in ("PATH", "LANG", "LD_LIBRARY_PATH") if name in os.environ},
            **_QUIET,
            "HOME": folder,
            "TMPDIR": folder,
            **variables,
        }
        command = [sys.executable, "-m", "mldiag", "run", "--", sys.executable, os.path.abspath(__file__)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
        with subprocess.Popen([*command, *arguments], cwd=folder, env=environment, **pipes) as process:
            try:
                yield process
            finally:
                process.communicate()
                errors.seek(0)
                if (log := errors.read()).count("mldiag: warning") or process.returncode:
                    raise SystemExit(f"The benchmark of {arguments[-1]} failed:\n{log}")


def ask(process: subprocess.Popen[str], name: str) -> float:
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def measure(framework: str) -> Iterator[Row]:
    with (
        wrapped("serve", framework, KERAS_BACKEND=framework, MLDIAG_DETECT="0") as without,
        wrapped("serve", framework, KERAS_BACKEND=framework) as detected,
    ):
        names, _ = (json.loads(process.stdout.readline()) for process in (without, detected))
        for name in names:
            yield (
                name,
                *interleaved(lambda name=name: ask(without, name), lambda name=name: ask(detected, name)),
            )


def show(name: str, without: list[float], detected: list[float]) -> None:
    costs = [after - before for before, after in zip(without, detected, strict=True)]
    low, cost, high = statistics.quantiles(costs, n=4)
    figures = (statistics.median(without), cost, (high - low) / 2)
    print("| {} | {:,.1f} | {:,.1f} | ±{:,.1f} |".format(name, *(1e6 * each for each in figures)), flush=True)


def main() -> None:
    print("| Hook | µs a step without it | µs added | Noise |\n|---|--:|--:|--:|")
    for framework in LOOPS:
        for row in measure(framework):
            show(*row)
    print(f"\nMedians of {ROUNDS} or more interleaved pairs. Noise is half their interquartile range.")


if __name__ == "__main__":
    del sys.path[0]  # the modules beside this one are not for the frameworks to import
    {"serve": serve, "all": main}[sys.argv[1] if sys.argv[1:] else "all"](*sys.argv[2:])
