"""The jobs that benchmarks/gate.py runs. A step is some units of one kind of work.

python benchmarks/gated.py KIND UNITS STEPS
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

import planted

import mldiag


def python_unit() -> None:
    words: dict[str, int] = {}
    for number in range(20_000):
        word = str(number % 997)
        words[word] = words.get(word, 0) + len(word)


def unit_of(kind: str) -> Callable[[], object]:
    if kind == "python":
        return python_unit
    if kind == "waiting":  # as for a device, with a little work on the host
        return lambda: (sum(range(10_000)), time.sleep(0.003))
    planted.LEARNING_RATE = 1e-4  # or the gradients soon become denormal, and later steps cost more
    step, batch = getattr(planted, f"{kind}_step")("none"), next(planted.batches("none", 0, 1))[:128]
    return lambda: step(batch)


if __name__ == "__main__":
    unit = unit_of(sys.argv[1])
    for _ in mldiag.steps(range(int(sys.argv[3]))):
        for _ in range(int(sys.argv[2])):
            unit()
