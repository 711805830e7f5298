"""The process in which a tool runs: ``worker ACTION TOOL OPTIONS``, started in the tool's folder."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.sandbox import RESULT_FILE
from benchmarks.tools import TOOLS
from benchmarks.tools.tool import Tool
from benchmarks.workload import Point, first_value_at, values_at


def train(tool: Tool, folder: Path, *, steps: int, period: float, killed: bool) -> list[int]:
    """Returns each call's time in nanoseconds. Steps start at least ``period`` seconds apart."""
    clock, times = time.perf_counter_ns, []
    with tool.recording(folder) as record:
        due = time.monotonic()
        for step in range(steps):
            if period:
                time.sleep(max(0.0, due - time.monotonic()))
                due = max(due + period, time.monotonic())  # never a burst to catch up
            values = values_at(step)
            start = clock()
            record(values, step)
            end = clock()
            times.append(end - start)
        if killed:
            os.kill(os.getpid(), signal.SIGKILL)
    return times


def read(tool: Tool, folder: Path) -> list[Point]:
    return list(tool.read(folder))


def arrays(tool: Tool, folder: Path, *, steps: int) -> dict[str, list[int]]:
    """Times a burst of calls that record each array library's scalars, on the CPU."""
    import jax.numpy
    import numpy
    import torch

    kinds = {"NumPy": numpy.float32, "JAX": jax.numpy.float32, "PyTorch": torch.tensor}
    times: dict[str, list[int]] = {name: [] for name in kinds}
    with tool.recording(folder) as record:
        for number, (name, kind) in enumerate(kinds.items()):
            for step in range(number * steps, (number + 1) * steps):
                values: dict[str, Any] = {key: kind(value) for key, value in values_at(step).items()}
                start = time.perf_counter_ns()
                record(
                    values if tool.takes_arrays else {key: float(each) for key, each in values.items()}, step
                )
                times[name].append(time.perf_counter_ns() - start)
    return times


def bulk(tool: Tool, folder: Path, *, steps: int) -> float:
    """Returns the seconds from the first call until the run has been closed."""
    rows = [values_at(step) for step in range(steps)]
    with tool.recording(folder) as record:
        start = time.perf_counter()
        for step, values in enumerate(rows):
            record(values, step)
    return time.perf_counter() - start


def fill(tool: Tool, folder: Path, *, steps: int) -> None:
    if tool.fill:
        tool.fill(folder, steps)
        return
    with tool.recording(folder) as record:
        for step in range(steps):
            record(first_value_at(step), step)


def read_series(tool: Tool, folder: Path, *, as_lists: bool) -> tuple[int, float]:
    """Returns a series' length and the time of the quickest of three reads, which leaves imports out."""
    seconds, read = [], (as_lists and tool.read_lists) or tool.read_series
    for _ in range(3):
        start = time.perf_counter()
        found = read(folder)
        seconds.append(time.perf_counter() - start)
        length = len(found)
        del found
    return length, min(seconds)


ACTIONS: dict[str, Callable[..., object]] = {
    each.__name__: each for each in (train, read, arrays, bulk, fill, read_series)
}

if __name__ == "__main__":
    action, name, options = sys.argv[1:]
    here = Path.cwd()
    result = ACTIONS[action](TOOLS[name], here, **json.loads(options))
    (here / RESULT_FILE).write_text(json.dumps(result))
