"""Parses which runs a list asks for, and in what order."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from mldiag.index.entries import ComparableValue, value_of
from mldiag.index.schema import storable
from mldiag.index.terms import SearchTerm
from mldiag.model.config_values import is_version_or_id
from mldiag.model.errors import SettingError
from mldiag.model.identity import Pipeline

COLUMNS = ("name", "state", "pipeline", "task", "start", "duration", "step", "failure")
_NUMBERS = ("duration", "step")
_CONDITION = re.compile(r'\s*("(?:[^"\\]|\\.)*"\s*|[^"=!<>~][^=!<>~]*)(<=|>=|!=|==?|<|>|~)(.*)', re.DOTALL)


@dataclass(frozen=True)
class RunField:
    """Something to filter or sort runs by."""

    kind: str  # "metric", "config" or "column"
    name: str


@dataclass(frozen=True)
class FieldCondition:
    """A comparison of a field with a value, such as ``metric.loss<0.5``."""

    field: RunField
    operator: str
    value: ComparableValue


@dataclass(frozen=True)
class SortOrder:
    """The order of a list. By default, the newest run is first."""

    field: RunField = RunField("column", "start")
    descending: bool = True


@dataclass(frozen=True)
class RunSelection:
    """Chooses runs. A run must match every field that is set, and any one of several states or names."""

    readable: frozenset[Pipeline] | None  # the pipelines that the user may read; None allows every run
    words: tuple[str, ...] = ()
    terms: tuple[SearchTerm, ...] = ()
    tags: tuple[str, ...] = ()  # a run must have all of them
    states: tuple[str, ...] = ()
    pipelines: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    conditions: tuple[FieldCondition, ...] = ()
    group: int | None = None
    parent: str | None = None  # a run's id, for its child runs
    deleted: bool = False  # the deleted runs, instead of the others


def parse_order(text: str) -> SortOrder:
    return SortOrder(_parse_field(text.removeprefix("-"), COLUMNS, "sort by"), text.startswith("-"))


def parse_condition(text: str) -> FieldCondition:
    found = _CONDITION.fullmatch(text)
    if not found:
        raise SettingError(
            f"{text!r} is not a filter. Write a field, one of = != < <= > >= ~, and a value: metric.loss<0.5."
        )
    name, operator, given = found[1].strip(), found[2].replace("==", "="), found[3].strip()
    try:
        field = _parse_field(json.loads(name) if name.startswith('"') else name, _NUMBERS, "filter by")
    except json.JSONDecodeError:
        raise SettingError(f"The field {name} is not a JSON string. Double each backslash.") from None
    value = ComparableValue(None, storable(given)) if operator == "~" else value_of(given)
    if field.kind != "config" and is_version_or_id(given):
        value = ComparableValue(value.number, None)
    if field.kind != "config" and operator == "~":
        raise SettingError(f"~ looks for text, and {field.name} is a number. Use = != < <= > or >=.")
    if operator[0] in "<>" or field.kind == "column":
        wrong = value.number is None
    else:
        wrong = field.kind == "metric" and value.number is None and value.text is not None
    if wrong:
        raise SettingError(f"{field.name} {operator} needs a number, such as 0.5 or 1e-4, not {given!r}.")
    return FieldCondition(field, operator, value)


def _parse_field(text: str, columns: tuple[str, ...], use: str) -> RunField:
    kind, dot, name = text.partition(".")
    if dot and kind in ("metric", "config"):
        return RunField(kind, storable(name))
    if text not in columns:
        raise SettingError(
            f"Cannot {use} {text!r}. Give metric.NAME, config.KEY or one of {', '.join(columns)}."
        )
    return RunField("column", text)
