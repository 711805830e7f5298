"""Makes the values that every tool records, and checks that it stored exactly those."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable

NAMES = tuple(f"train/metric_{number}" for number in range(10))

Point = tuple[int, str, float]  # step, name, value


class BenchmarkError(Exception):
    """A tool failed, so the run gives no figures."""


def values_at(step: int) -> dict[str, float]:
    return {name: _noise(number) for number, name in enumerate(NAMES, step * len(NAMES))}


def first_value_at(step: int) -> dict[str, float]:
    return {NAMES[0]: _noise(step)}


def _noise(number: int) -> float:
    """24 bits that do not compress, and that even a tool that stores float32 must give back exactly."""
    return int.from_bytes(hashlib.blake2s(b"%d" % number, digest_size=3).digest(), "big") / 2**24


def steps_missing(stored: Iterable[Point], steps: int) -> int:
    """Counts how many of the first ``steps`` lack a point. A wrong or doubled point is an error."""
    found = Counter(stored)
    recorded = Counter((step, *item) for step in range(steps) for item in values_at(step).items())
    if strays := found - recorded:
        raise BenchmarkError(f"{strays.total()} stored points are wrong or doubled: {next(iter(strays))}")
    return len({step for step, _, _ in recorded - found})
