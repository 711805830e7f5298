"""Flattens recorded mappings: ``{"val": {"dice": 0.8}}`` is the metric ``val/dice``."""

from __future__ import annotations

import collections.abc
from typing import Any, Mapping

from mldiag.model.names import MAX_NAME_LENGTH
from mldiag.probe.safety import raised_by_signal_handler

_MOST_KNOWN_TYPES = 100
_no_mappings: set[type] = set()  # asking the abstract class each time would take longer than the rest


def is_nested(values: Mapping[Any, Any]) -> bool:
    kinds = set(map(type, list(values.values()))) - _no_mappings
    if any(issubclass(kind, collections.abc.Mapping) for kind in kinds):
        return True
    if len(_no_mappings) < _MOST_KNOWN_TYPES:
        _no_mappings.update(kinds)
    return False


def flatten(values: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[str, str]]:
    """Returns the values by their paths, in the order given, and why each of the others was left out."""
    flat: dict[Any, Any] = {}
    refused: dict[str, str] = {}
    # Each is a name, the mapping and key of its value, and the ids of the mappings around it.
    waiting: list[tuple[Any, Mapping[Any, Any], Any, tuple[int, ...]]]
    waiting = [(key, values, key, (id(values),)) for key in reversed(list(values))]
    while waiting:
        name, mapping, key, around = waiting.pop()
        try:
            value = mapping[key]  # a config's look-up may raise, for one key alone
            if not isinstance(value, collections.abc.Mapping) or len(str(name)) > MAX_NAME_LENGTH:
                if name in flat:
                    raise ValueError("the call gives this name twice, and only the first value is kept")
                flat[name] = value
            elif id(value) in around:
                raise ValueError("it is a mapping that contains itself")
            else:
                around = (*around, id(value))
                # A key may be a number, such as a class's.
                waiting += [(f"{name}/{each}", value, each, around) for each in reversed(list(value.keys()))]
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            refused[str(name)] = str(error).partition("\n")[0]
    return flat, refused
