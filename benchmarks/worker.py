"""The process in which a tool runs: ``worker ACTION TOOL OPTIONS``, started in the tool's folder."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.sandbox import RESULT_FILE
from benchmarks.tools import TOOLS
from benchmarks.tools.tool import Tool
from benchmarks.workload import Point, values_at


def train(tool: Tool, folder: Path, *, steps: int, period: float, killed: bool) -> list[int]:
    """Each call's time in nanoseconds. Steps start ``period`` seconds apart, or as soon as they can."""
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


ACTIONS: dict[str, Callable[..., object]] = {"train": train, "read": read}

if __name__ == "__main__":
    action, name, options = sys.argv[1:]
    here = Path.cwd()
    result = ACTIONS[action](TOOLS[name], here, **json.loads(options))
    (here / RESULT_FILE).write_text(json.dumps(result))
