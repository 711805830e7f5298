"""Writes strict JSON, and reduces configs to what JSON can hold."""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import os
import types
from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 20
MAX_ITEMS = 20_000
MAX_TEXT = 100_000


def dumps(value: Any, indent: int | None = None) -> str:
    """Serialize as JSON, with non-finite numbers as the strings "NaN", "Infinity" and "-Infinity"."""
    try:
        return json.dumps(value, allow_nan=False, indent=indent)  # most values need no slow copy
    except ValueError:
        return json.dumps(_finite(value), allow_nan=False, indent=indent)


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return value


def plain_config(config: object) -> dict[str, Any]:
    """A mapping, dataclass, namespace or config object as plain data. Other objects become their text."""
    if config is None:
        return {}
    plain = _Reducer().reduce(config, 0)
    return plain if isinstance(plain, dict) else {"config": plain}


class _Reducer:
    """Converts any object to plain data, within limits on depth and size."""

    def __init__(self) -> None:
        self._items = 0

    def reduce(self, value: Any, depth: int) -> Any:
        self._items += 1
        if depth > MAX_DEPTH:
            return "[nested too deeply]"
        try:
            return self._reduce(value, depth + 1)
        except Exception:  # the object's own code failed
            return f"[{type(value).__name__}]"

    def _reduce(self, value: Any, depth: int) -> Any:
        if isinstance(value, enum.Enum):
            return value.name
        if value is None or isinstance(value, (bool, int, float)):
            return value
        if isinstance(value, (bytes, bytearray)):  # as text, so that a secret is known in that form too
            value = value.decode(errors="backslashreplace")
        if isinstance(value, str):
            # Dropped, not cut: half of a secret would no longer be recognised.
            return value if len(value) <= MAX_TEXT else f"[{len(value)} characters]"
        if isinstance(value, types.SimpleNamespace) or type(value).__name__ == "Namespace":
            value = vars(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        elif not isinstance(value, (Mapping, type)) and not hasattr(value, "shape"):
            # pydantic, ml_collections and Hugging Face, named tuples
            convert = next((n for n in ("model_dump", "to_dict", "_asdict") if hasattr(value, n)), None)
            value = getattr(value, convert)() if convert else value
        if isinstance(value, (Mapping, list, tuple, set, frozenset)) and self._items + len(value) > MAX_ITEMS:
            return f"[{len(value)} items]"
        if isinstance(value, Mapping):
            return {str(key): self.reduce(item, depth) for key, item in value.items()}
        if isinstance(value, (list, tuple, set, frozenset)):
            return [self.reduce(item, depth) for item in value]
        if isinstance(value, os.PathLike):
            return str(os.fspath(value))
        if getattr(value, "shape", None) == ():
            return self.reduce(value.item(), depth)
        return self.reduce(str(value), depth)
