"""Lets a generated training script take its options from the benchmark, and time its own loop.

It is copied beside each script, so it imports nothing of this project's.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

WARM_UP_STEPS = 5
OPTIONS, TIMING = Path("options.json"), Path("timing.json")

_RANK = int(os.environ.get("RANK", 0))
_PARENT = os.getppid()
_ticks: list[float] = []


def write_whole(path: Path, values: dict[str, object]) -> None:
    """Writes JSON so that a process that waits for the file never reads a part of it."""
    path.with_suffix(".part").write_text(json.dumps(values))
    path.with_suffix(".part").rename(path)


def options() -> SimpleNamespace:
    """Waits until it is this script's turn to train, and returns its options."""
    Path(f"ready.{_RANK}").touch()
    _wait_until(OPTIONS.exists)
    return SimpleNamespace(**json.loads(OPTIONS.read_text()))


def tick() -> None:
    """Marks the end of a step."""
    _ticks.append(time.perf_counter())


def stop(options: SimpleNamespace, plant: Callable[[int], object] | None = None) -> None:
    """Reports the mean step after warm-up. A run without its plant also reports what a unit of that costs."""
    step = (time.perf_counter() - _ticks[WARM_UP_STEPS - 1]) / (len(_ticks) - WARM_UP_STEPS)
    if _RANK == 0:
        unit = _seconds_a_unit(plant) if plant and options.baseline else None
        write_whole(TIMING, {"step": step, "unit": unit})
    if options.baseline:  # its exit would slow the run that follows
        _wait_until(lambda: not OPTIONS.exists())


def _seconds_a_unit(plant: Callable[[int], object]) -> float:
    plant(1)
    amount = 1
    while True:
        began = time.perf_counter()
        plant(amount)
        if (seconds := time.perf_counter() - began) > 0.02:
            return seconds / amount
        amount *= 2


def _wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        if os.getppid() != _PARENT:
            raise SystemExit("The benchmark has ended.")
        time.sleep(0.05)
