"""Builds dataclasses from JSON and checks their types, so that one bad file cannot break a list of runs.

pydantic does this too, but is too large a dependency for a training image.
"""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

Record = typing.TypeVar("Record")
Check = Callable[[Any], bool]

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as jsontext writes them


def build(kind: type[Record], fields: dict[str, Any]) -> Record:
    """Creates a dataclass from those of the fields that it declares."""
    known = {each.name for each in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in fields.items() if name in known})


def build_nested(kind: type[Record], fields: dict[str, Any]) -> Record:
    """Like ``build``, and also for each field that holds a dataclass or a list of them."""
    inner = {
        name: _build_value(nested, fields[name])
        for name, nested in _nested_in(kind)  # type: ignore[arg-type]
        if fields.get(name) is not None
    }
    return build(kind, {**fields, **inner})


def _build_value(kind: type, value: Any) -> Any:
    return [build_nested(kind, each) for each in value] if type(value) is list else build_nested(kind, value)


@functools.cache
def _nested_in(kind: type) -> list[tuple[str, type]]:
    return [
        (name, each)
        for name, hint in typing.get_type_hints(kind).items()
        for each in (hint, *typing.get_args(hint))
        if isinstance(each, type) and dataclasses.is_dataclass(each)
    ]


def check_fields(record: object) -> None:
    """Raises TypeError if a field of the dataclass does not match its annotation."""
    for name, check in _checks_of(type(record)):  # type: ignore[arg-type]
        if not check(getattr(record, name)):
            raise TypeError(f"{name} has the wrong type")


@functools.cache
def _checks_of(kind: type) -> list[tuple[str, Check]]:
    return [(name, _check(hint)) for name, hint in typing.get_type_hints(kind).items()]


def _check(hint: Any) -> Check:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:  # a later version may add values
        return lambda value: type(value) is str
    inner = [_check(part) for part in parts if part is not Ellipsis]
    if origin in (typing.Union, types.UnionType):
        return lambda value: any(check(value) for check in inner)
    if origin in (list, tuple):
        return lambda value: type(value) in (list, tuple) and all(map(inner[0], value))
    if origin is dict:
        return lambda value: type(value) is dict and all(map(inner[1], value.values()))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = _checks_of(hint)
        return lambda value: (
            type(value) is hint and all(check(getattr(value, name)) for name, check in fields)
        )
    if hint is float:
        return lambda value: type(value) in (float, int) or value in _NOT_FINITE
    return lambda value: hint is Any or isinstance(value, hint)
