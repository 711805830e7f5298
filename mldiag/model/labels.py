"""Tells runs of one name apart by the config values in which they differ."""

from __future__ import annotations

import re
from typing import Any, Mapping, Sequence

from mldiag.model import jsontext

_MOST_KEYS = 4  # more are added only while two runs would otherwise read alike
_LONGEST_VALUE = 24
# Such values differ in every run, and say nothing about it: a path, a date, a Unix time or an id.
_INCIDENTAL_VALUE = re.compile(r"^[/~.].*/|://|\d{4}-?\d\d-?\d\d[T_ -]\d\d|^1\d{9}(\.\d+)?$|[0-9a-f]{12}")
_INCIDENTAL_KEY = re.compile(
    r"(^|[._/-])(dir|path|folder|out|output|port|pid|run_name|run_id)$", re.IGNORECASE
)

FlatConfig = Mapping[str, Any]  # nested keys are joined by dots


def varying_keys(configs: Sequence[FlatConfig]) -> list[str]:
    """Returns the keys whose values differ, the most telling first.

    A run that lacks a key does not make it vary, since one that fails early has only part of its config.
    """
    values: dict[str, set[str]] = {}
    for config in configs:
        for key, value in config.items():
            values.setdefault(key, set()).add(_text(value))
    varying = [key for key, found in values.items() if len(found) > 1]
    return sorted(varying, key=lambda key: _is_incidental(key, values[key]))


def label_keys(configs: Sequence[FlatConfig]) -> list[str]:
    """Returns the keys to label these runs with. Paths, dates and ids count only if nothing else differs."""
    varying = varying_keys(configs)
    telling = [
        key for key in varying if not _is_incidental(key, {_text(c[key]) for c in configs if key in c})
    ]
    keys: list[str] = []
    rows: list[tuple[str, ...]] = [()] * len(configs)
    for key in telling or varying[:1]:
        longer = [(*row, _text(config.get(key, ""))) for row, config in zip(rows, configs)]
        if len(set(longer)) > len(set(rows)) or (len(keys) < _MOST_KEYS and len(telling) <= _MOST_KEYS):
            keys, rows = [*keys, key], longer
    return keys


def config_labels(configs: Sequence[FlatConfig]) -> list[str]:
    """Returns a label such as ``lr=0.01, depth=4`` for each config. It is empty if none differ."""
    keys = label_keys(configs)
    names = _short_names(keys)
    shown = {key: _short_values({_text(c[key]) for c in configs if key in c}) for key in keys}
    return [", ".join(f"{names[k]}={shown[k][_text(c[k])]}" for k in keys if k in c) for c in configs]


def labels_by_name(names: Sequence[str], configs: Sequence[FlatConfig]) -> list[str]:
    """Returns ``config_labels`` within each set of runs that share a name, apart from a map index."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(re.sub(r"(\[\d+\])?( #\d+)?$", "", name), []).append(place)
    labels = [""] * len(names)
    for together in places.values():
        for place, label in zip(together, config_labels([configs[each] for each in together])):
            labels[place] = label
    return labels


def _text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)


def _is_incidental(key: str, values: set[str]) -> bool:
    return bool(_INCIDENTAL_KEY.search(key)) or all(map(_INCIDENTAL_VALUE.search, values))


def _short_names(keys: Sequence[str]) -> dict[str, str]:
    """Drops the sections of a key, unless its last part is ambiguous or says too little."""
    last = [key.rpartition(".")[2] for key in keys]
    vague = ("name", "type", "size", "value", "_target_", "")
    return {key: key if last.count(end) > 1 or end in vague else end for key, end in zip(keys, last)}


def _short_values(values: set[str]) -> dict[str, str]:
    """Shortens long values by what all of them start with, so that the part that differs remains."""
    if max(map(len, values)) <= _LONGEST_VALUE:
        return {value: value for value in values}
    first, last = min(values), max(values)
    same = next((at for at, (a, b) in enumerate(zip(first, last)) if a != b), len(first))
    cut = max((found.end() for found in re.finditer(r"[/_.,\s-]", first[:same])), default=max(0, same - 4))
    short = {value: f"{'…' * bool(cut)}{value[cut:]}" for value in values}
    longest = 2 * _LONGEST_VALUE
    return {
        value: text if len(text) <= longest else f"{text[: longest - 1]}…" for value, text in short.items()
    }
