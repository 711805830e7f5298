"""Compares the time from a click on "View TensorBoard" to its data with that of starting TensorBoard.

It needs the console, so it runs in .venv. It exits 1 if the target is missed.
"""

from __future__ import annotations

import contextlib
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

import httpx

import mldiag
from benchmarks.profiling import MLDIAG, output, verdict, workplace
from mldiag.viewers.interface import WITHOUT_TENSORFLOW
from mldiag.viewers.ports import free_port

STOCK_TENSORBOARD = WITHOUT_TENSORFLOW + "from tensorboard.main import run_main; run_main()"
ROUNDS, TARGET = 7, 1.5
SIZES = (1_000, 100_000)
JOB = """
import mldiag, sys
from mldiag import metrics
for step in mldiag.steps(range(int(sys.argv[1]))):
    metrics.record({name: 1 / (step + 1) for name in ["loss", *"abcdefghi"]})
"""


@contextlib.contextmanager
def running(*command: str) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def answer(client: httpx.Client, url: str) -> httpx.Response:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if (found := client.get(url)).status_code < 400:
                return found
        time.sleep(0.02)
    raise SystemExit(f"error: {url} does not answer")


def await_last_point(client: httpx.Client, viewer: str, steps: int) -> None:
    scalars, deadline = f"{viewer}data/plugin/scalars", time.monotonic() + 120
    while time.monotonic() < deadline:
        for run in (run for run, tags in answer(client, f"{scalars}/tags").json().items() if "loss" in tags):
            if answer(client, f"{scalars}/scalars?run={run}&tag=loss").json()[-1][1] == steps - 1:
                return
        time.sleep(0.02)
    raise SystemExit(f"error: {viewer} never showed step {steps - 1}")


def bare(client: httpx.Client, folder: str, steps: int) -> float:
    port, began = free_port(), time.perf_counter()
    flags = (f"--logdir={folder}", "--host=127.0.0.1", f"--port={port}")
    with running(sys.executable, "-c", STOCK_TENSORBOARD, *flags):
        await_last_point(client, f"http://127.0.0.1:{port}/", steps)
        return time.perf_counter() - began


def click(client: httpx.Client, console: str, steps: int) -> float:
    began = time.perf_counter()
    try:
        landing = answer(client, f"{console}/runs/r/tensorboard").next_request
        assert landing is not None
        await_last_point(client, console + landing.url.path, steps)
        return time.perf_counter() - began
    finally:
        for instance in answer(client, f"{console}/api/v1/instances").json()["instances"]:
            client.delete(f"{console}/api/v1/instances/{instance['id']}").raise_for_status()


def compare(steps: int) -> float:
    port, order = free_port(), random.Random(0)
    console = f"http://127.0.0.1:{port}"
    with workplace(), httpx.Client(timeout=120) as client:
        output(*MLDIAG, "run", "--run-id", "r", "--", sys.executable, "-c", JOB, str(steps))
        folder = mldiag.open_store().run("r").tensorboard_dir
        ways = {"bare": lambda: bare(client, folder, steps), "click": lambda: click(client, console, steps)}
        seconds: dict[str, list[float]] = {name: [] for name in ways}
        with running(*MLDIAG, "serve", "--port", str(port)):
            answer(client, console)
            for _ in range(ROUNDS):
                for name in order.sample(list(ways), len(ways)):
                    seconds[name].append(ways[name]())
    theirs, ours = map(statistics.median, seconds.values())
    print(f"| {steps:,} steps of ten values | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |", flush=True)
    return ours / theirs


if __name__ == "__main__":
    print("| Until the last point is served, s | Bare TensorBoard | A click | Ratio |")
    print("| --- | ---: | ---: | ---: |")
    worst = max(map(compare, SIZES))
    sys.exit(not verdict(worst <= TARGET, f"a click takes at most {TARGET:g} times as long"))
