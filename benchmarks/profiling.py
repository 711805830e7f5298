"""Measures the cost of being ready to profile, the delay of a request, and the slowdown after a capture.

It needs the frameworks, so it runs in .venv. It exits 1 if a target is missed.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import mldiag

ROUNDS, STEPS = 12, 100
OVERHEAD_TARGET = 0.5  # percent
REQUESTS = 8
LEAK_TARGET = 10.0  # MB

LOOP = f"""
import sys, time
names, steps, record = [f"metric{{n}}" for n in range(10)], iter, len
if sys.argv[1] == "mldiag":
    from mldiag import metrics, steps
    record = metrics.record
time.sleep(1.5)  # the agent's start is no cost of a step
for step in steps(range({STEPS} + 10)):
    if step == 10:
        began = time.perf_counter()
    time.sleep(0.02)
    record({{name: step * 0.5 for name in names}})
print((time.perf_counter() - began) / {STEPS})
"""
MODELS = {
    "JAX": """
import jax
x, product = jax.numpy.eye(64), jax.jit(lambda x: x @ x)
train = lambda: product(x).block_until_ready()
""",
    "PyTorch": """
import torch
x = torch.eye(64)
train = lambda: x @ x
""",
    "TensorFlow": """
import tensorflow as tf
x, product = tf.eye(64), tf.function(lambda x: x @ x)
train = lambda: product(x).numpy()
""",
}
UNTIL_STOPPED = """
import mldiag, os, time
for _ in mldiag.steps(iter(lambda: os.path.exists("stop"), True)):
    train(), time.sleep(0.02)
"""
MANY_CAPTURES = """
import mldiag, psutil, time
for step in mldiag.steps(range(222)):
    train()
    if step in (21, 221):
        time.sleep(0.5)
        print(psutil.Process().memory_info().rss, psutil.Process().num_threads(), time.perf_counter())
"""
MLDIAG = [sys.executable, "-m", "mldiag"]


@contextlib.contextmanager
def workplace() -> Iterator[Path]:
    before, folder_before = dict(os.environ), os.getcwd()
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        os.environ.clear()
        os.environ.update(
            PATH=before["PATH"], HOME=folder, MLDIAG_STORE=f"{folder}/store", JAX_PLATFORMS="cpu"
        )
        os.chdir(folder)
        try:
            yield Path(folder)
        finally:
            os.chdir(folder_before)
            os.environ.clear()
            os.environ.update(before)


def output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise SystemExit(f"error: {command[:5]} ended with status {done.returncode}\n{done.stderr}")
    return done.stdout


def overhead() -> bool:
    python = [sys.executable, "-c", LOOP]
    loops = {
        "Bare": [*python, "bare"],
        "Bare again: the noise": [*python, "bare"],
        "Ten values a step": [*MLDIAG, "run", "--profile", "1000000", "--", *python, "mldiag"],
        "The same, watching for slowdowns": [
            *MLDIAG,
            "run",
            "--profile",
            "on slowdown for 5",
            "--",
            *python,
            "mldiag",
        ],
    }
    seconds: dict[str, list[float]] = {name: [] for name in loops}
    order = random.Random(0)
    for _ in range(ROUNDS):
        for name in order.sample(list(loops), len(loops)):
            with workplace():
                seconds[name].append(float(output(*loops[name])))
    print("| Loop with 20 ms steps | Step, ms | Over the bare one |\n| --- | ---: | ---: |")
    met = True
    for name, times in seconds.items():
        extra = [100 * (ours / bare - 1) for ours, bare in zip(times, seconds["Bare"], strict=True)]
        mean, doubt = statistics.mean(extra), 2.2 * statistics.stdev(extra) / ROUNDS**0.5  # Student's t, 95%
        over = "" if name == "Bare" else f"{mean:+.2f}% ± {doubt:.2f}"
        print(f"| {name} | {statistics.mean(times) * 1000:.3f} | {over} |")
        met = met and mean <= OVERHEAD_TARGET
    return verdict(met, f"outside captures, a loop is within {OVERHEAD_TARGET}% of the bare one")


def request_delays(store: str, ranks: int, *flags: str) -> list[float]:
    """Measures the time from writing a request to the start of the profiler on its last rank."""
    with workplace() as folder:
        # The second kind is a folder behind fsspec, which mldiag polls at an object store's pace.
        os.environ.update(
            MLDIAG_STORE=f"{store}{folder}/store", FSSPEC_LOCAL_AUTO_MKDIR="1", WORLD_SIZE=str(ranks)
        )
        identity = ["--run-id", "r", "--attempt", "a"]
        jobs = [
            subprocess.Popen(
                [
                    *MLDIAG,
                    "run",
                    *identity,
                    "--host",
                    f"h{rank}",
                    "--",
                    sys.executable,
                    "-c",
                    MODELS["JAX"] + UNTIL_STOPPED,
                ],
                env={**os.environ, "RANK": str(rank)},
                stderr=subprocess.DEVNULL,
            )
            for rank in range(ranks)
        ]
        try:
            deadline, delays, pauses = time.monotonic() + 120, [], random.Random(0)
            while (
                sum(bool(h.ranks) for run in mldiag.open_store(folder / "store").runs() for h in run.hosts)
                < ranks
            ):
                if time.monotonic() > deadline:
                    raise SystemExit("error: the job made no step")
                time.sleep(0.5)
            for _ in range(REQUESTS // (2 if store else 1)):
                time.sleep(pauses.uniform(0, 3 if store else 0.2))
                session = json.loads(output(*MLDIAG, "capture", "r", *flags, "--wait", "--json"))
                delays.append(max(part["started_at"] for part in session["parts"]) - session["requested_at"])
            return delays
        finally:
            (folder / "stop").touch()
            for job in jobs:
                job.wait(60)


def requests() -> bool:
    print("| Request to start, worst, s | Folder | Polled as an object store |\n| --- | ---: | ---: |")
    met = True
    for label, ranks, flags in (
        ("A duration", 1, ("--duration", "200ms")),
        ("Steps, agreed between two hosts", 2, ("--steps", "2")),
    ):
        local, remote = (max(request_delays(store, ranks, *flags)) for store in ("", "local://"))
        print(f"| {label} | {local:.2f} | {remote:.2f} |")
        met = met and local <= 2 and remote <= 10
    return verdict(met, "a request starts within 2 s on a folder and 10 s on an object store")


def leaks() -> bool:
    print("| 100 captures in a row | Done | Memory, MB | Threads | Each, ms |")
    print("| --- | ---: | ---: | ---: | ---: |")
    met = True
    for name, model in MODELS.items():
        with workplace():
            lines = output(
                *MLDIAG,
                "run",
                "--profile",
                "every 2 for 1",
                "--",
                sys.executable,
                "-c",
                model + MANY_CAPTURES,
            )
            done = sum(p.state == "done" for p in mldiag.open_store().run("latest").profiles[10:])
        before, after = ([float(word) for word in line.split()] for line in lines.splitlines())
        memory, threads, seconds = (b - a for a, b in zip(before, after, strict=True))
        print(f"| {name} | {done} | {memory / 1e6:+.1f} | {threads:+.0f} | {(seconds - 0.5) * 10:.0f} |")
        met = met and done == 100 and memory / 1e6 < LEAK_TARGET and threads <= 0
    return verdict(met, f"all succeed, and the job grows by less than {LEAK_TARGET:g} MB and no thread")


def verdict(met: bool, target: str) -> bool:
    print(f"\n- {'Met' if met else 'MISSED'}: {target}.\n", flush=True)
    return met


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, requests, leaks)}
    verdicts = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(verdicts))
