"""Reads the sizes in an out-of-memory error, and turns them into advice."""

from __future__ import annotations

import re

from mldiag.model.quantities import describe_bytes

_SIZE = r"(\d[\d,]{0,25}(?:\.\d*)?) ?(bytes|b\b|[kmgtpe]i?b?\b)"
_REQUESTED = re.compile(rf"(?:allocat(?:e|ing)|calloc) {_SIZE}")
_FREE = re.compile(rf"{_SIZE} (?:is )?free")
_CAPACITY = re.compile(rf"(?:total capac[i]?ty of|used \S+ of) {_SIZE}|{_SIZE} total capacity")
_THIS_PROCESS = re.compile(rf"this process has {_SIZE}")
_UNUSED = re.compile(rf"{_SIZE} is reserved by pytorch but unallocated")
_EXCESS = re.compile(rf"capacity by {_SIZE}")


def requested_bytes(message: str) -> float:
    return _size(_REQUESTED, message)


def device_advice(message: str) -> str:
    """Return advice based on the sizes in a GPU's error, or "" if it gives none."""
    size = describe_bytes
    requested, free, capacity, used, unused, excess = (
        _size(pattern, message) for pattern in (_REQUESTED, _FREE, _CAPACITY, _THIS_PROCESS, _UNUSED, _EXCESS)
    )
    shortfall = excess or (requested - free if capacity else 0.0)
    parts = []
    if shortfall > 0:
        device = f" of its {size(capacity)}" if capacity else ""
        parts.append(f"The job needs at least {size(shortfall)} more than was free{device}.")
    elif requested:
        parts.append(f"The allocation that failed was {size(requested)}.")
    if used and capacity - used - free > 0.1 * capacity:
        parts.append(f"Other processes held {size(capacity - used - free)}: see `nvidia-smi`, and end them.")
    if unused > requested > 0:
        parts.append(
            f"{size(unused)} was reserved but unused, so first set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )
    return " ".join(parts)


def _size(pattern: re.Pattern[str], message: str) -> float:
    match = pattern.search(message.lower())
    if not match:
        return 0.0
    number, unit = filter(None, match.groups())
    return float(number.replace(",", "")) * 1024.0 ** "bkmgtpe".index(unit[0])
