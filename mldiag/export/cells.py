"""Turns configs and other values of any type into typed columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mldiag.model import jsontext


class JsonText(str):
    """A value that is not text, such as a number, written as JSON because its column also holds text."""


def flattened(prefix: str, config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields a config's values under dotted names that start with ``prefix``."""
    for key, value in config.items():
        # A section stays whole if a sibling's dotted name could collide with one of its keys.
        if value and isinstance(value, dict) and not any(other.startswith(f"{key}.") for other in config):
            yield from flattened(f"{prefix}.{key}", value)
        else:
            yield f"{prefix}.{key}", value


def column_types(rows: Iterable[Mapping[str, Any]]) -> dict[str, type]:
    """Returns each name in the rows, sorted, with the type that holds its values exactly, or else ``str``."""
    kinds: dict[str, set[type]] = {}
    largest: dict[str, int] = {}
    for row in rows:
        for name, value in row.items():
            kinds.setdefault(name, set()).add(type(value))
            if type(value) is int:
                largest[name] = max(abs(value), largest.get(name, 0))
    return {name: _common_type(kinds[name] - {type(None)}, largest.get(name, 0)) for name in sorted(kinds)}


def _common_type(kinds: set[type], largest_integer: int) -> type:
    if kinds == {bool} or (kinds == {int} and largest_integer < 2**63):
        return kinds.pop()
    return float if kinds <= {int, float} and largest_integer <= 2**53 else str


def as_type(kind: type, value: Any) -> Any:
    if value is None or type(value) is kind:
        return value
    return JsonText(jsontext.dumps(value)) if kind is str else kind(value)
