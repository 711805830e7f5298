"""Derives a run's peak memory from its system series."""

from __future__ import annotations

import re
from typing import Iterable, Mapping

_DEVICE_MEMORY = re.compile(r"system/(gpu/\d+/memory|tpu/\d+/hbm)_used_bytes")


def memory_kind(name: str) -> str | None:
    """Return "host" or "device" for a series that counts towards peak memory."""
    if name == "system/process/memory_bytes":
        return "host"
    return "device" if _DEVICE_MEMORY.fullmatch(name) else None


def higher_peaks(peaks: Mapping[str, float], samples: Iterable[tuple[str, float]]) -> dict[str, float]:
    higher = dict(peaks)
    for name, value in samples:
        kind = memory_kind(name)
        if kind and value > higher.get(kind, 0.0):
            higher[kind] = value
    return higher
