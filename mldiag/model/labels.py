"""Tells runs of one name apart by the config values in which they differ."""

from __future__ import annotations

import functools
import re
from typing import Any, Hashable, Iterable, Mapping, NamedTuple, Sequence

from mldiag.model import jsontext
from mldiag.model.names import words_of
from mldiag.model.shortening import short_numbers, short_texts

_MOST_KEYS = 4  # more are added only for runs that would otherwise read alike
_LONGEST_VALUE, _LONGEST_NAME = 24, 40
# Such values differ in every run, and say nothing about it: a path, a date, a Unix time or an id.
_INCIDENTAL_VALUE = re.compile(
    r"^[/~.].*/|://|\d{4}-?\d\d-?\d\d[T_ -]\d\d|(?<![\d.])1[5-9]\d{8}(?!\d)"
    r"|(?<![\w.])(?![\de]+\b)[0-9a-f]{12}"
)
_INCIDENTAL_KEY = re.compile(
    r"(^| )(\w*dir|folder|out|output|port|pid|host|hostname|timestamp|(out|output|save|log) (path|file)"
    r"|(run|job|exp|experiment|trial) (name|id))$"
)
_LEARNING_RATE = re.compile(r"(^| )(lr|learning rate)$")
# What a map index, a loop, Optuna, Ray Tune or an unnamed child run adds to a name.
_NUMBERING = re.compile(r"(\[.+\])?( #\d+)?$|-\d+(?=/|$)|_\d{5}$")
_OVERRIDE = re.compile(r"=[^,]*")  # Hydra names a job by its overrides

FlatConfig = Mapping[str, Any]  # nested keys are joined by dots
_Texts = Mapping[str, str]


class RunFacts(NamedTuple):
    """What a run's title is made from."""

    name: str
    config: FlatConfig
    started_at: float
    pipeline_run: str | None = None
    is_renamed: bool = False


class RunTitle(NamedTuple):
    """How a run is shown among some others."""

    name: str
    label: str  # what sets it apart from the others of its name, or nothing
    short: str  # both, without what all the runs share

    @property
    def full(self) -> str:
        return f"{self.name} · {self.label}" if unless_in_name(self.label, self.name) else self.name


def unless_in_name(label: str, name: str) -> str:
    """Returns the label, or nothing if the name says it all, as the name of a Hydra job does."""
    said = name.split(",")
    parts = label.split(", ")
    return (
        ""
        if all(any(f".{each}".endswith(f".{part}") for each in said if "=" in each) for part in parts)
        else label
    )


class _KeyRank(NamedTuple):
    """Sorts a learning rate first, and seeds and incidental keys last. Others keep the config's order."""

    is_incidental: bool
    is_seed: bool
    is_not_learning_rate: bool


def varying_keys(configs: Sequence[FlatConfig]) -> list[str]:
    """Returns the keys whose values differ, the most telling first.

    A run that lacks a key does not make it vary, since one that fails early has only part of its config.
    """
    values = _values(map(_texts, configs))
    return _in_order({key: found for key, found in values.items() if len(found) > 1})


def is_incidental(key: str, values: Iterable[str]) -> bool:
    """Whether a key holds what differs in every run without being chosen, such as an output folder."""
    return bool(_INCIDENTAL_KEY.search(words_of(key))) or all(map(_INCIDENTAL_VALUE.search, values))


def value_text(value: object) -> str:
    """Returns a config value as a label writes it."""
    return value if isinstance(value, str) else jsontext.dumps(value)


def label_keys(configs: Sequence[FlatConfig]) -> list[str]:
    """Returns the keys that label all these runs. Paths, dates and ids count only if nothing else differs."""
    texts = list(map(_texts, configs))
    return _shared_keys(texts, _values(texts)) or varying_keys(configs)[:1]


def config_labels(configs: Sequence[FlatConfig]) -> list[str]:
    """Returns a label such as ``lr=0.01, depth=4`` for each config. Configs that differ get distinct ones."""
    return _labels(list(map(_texts, configs)), with_incidental=True)


def labels_by_name(names: Sequence[str], configs: Sequence[FlatConfig]) -> list[str]:
    """Returns ``config_labels`` within each set of runs that share a name, apart from its numbering."""
    labels = [""] * len(names)
    for together in _places(_NUMBERING.sub("", name) for name in names):
        for place, label in zip(together, config_labels([configs[each] for each in together])):
            labels[place] = label
    return labels


def run_titles(runs: Sequence[RunFacts]) -> list[RunTitle]:
    """Returns a distinct title for each run, for legends and lists. A renamed run shows only its name.

    Runs whose chosen settings are equal are told apart by their pipeline run, then by any other config value,
    and last by a number in order of their start.
    """
    texts, labels = [_texts(run.config) for run in runs], [""] * len(runs)

    def add(places: Sequence[int], parts: Iterable[str]) -> None:
        for place, part in zip(places, parts):
            labels[place] = ", ".join(filter(None, (labels[place], part)))

    def ties() -> list[list[int]]:
        return [same for same in _places(zip((run.name for run in runs), labels)) if len(same) > 1]

    for family in _places(_NUMBERING.sub("", _OVERRIDE.sub("=", run.name)) for run in runs):
        unnamed = [place for place in family if not runs[place].is_renamed]
        add(unnamed, _labels([texts[place] for place in unnamed], with_incidental=False))
    for same in ties():
        short = short_texts((runs[place].pipeline_run or "" for place in same), _LONGEST_VALUE)
        add(same, (short[runs[place].pipeline_run or ""] for place in same) if len(short) > 1 else ())
    for same in ties():
        add(same, _labels([texts[place] for place in same], with_incidental=True))
    for same in ties():
        add(sorted(same, key=lambda place: runs[place].started_at), (f"#{n + 1}" for n in range(len(same))))

    return _titles(runs, labels)


def _titles(runs: Sequence[RunFacts], labels: Sequence[str]) -> list[RunTitle]:
    recorded = {run.name for run in runs if not run.is_renamed}
    # The tasks of one pipeline all start with its name.
    pipelines = {run.name.partition(".")[0] if run.pipeline_run else "" for run in runs if not run.is_renamed}
    skipped = len(min(pipelines)) + 1 if len(pipelines) == 1 and all("." in name for name in recorded) else 0
    recorded_differ = len(recorded) > 1
    skipped = skipped if skipped > 1 and recorded_differ else 0
    names = short_texts((name[skipped:] for name in recorded), _LONGEST_NAME if recorded_differ else 1000)
    titles = []
    for run, label in zip(runs, labels):
        name = run.name if run.is_renamed else names[run.name[skipped:]]
        is_implied = label[:1] not in "#" and (not recorded_differ or "=" in run.name) and not run.is_renamed
        titles.append(RunTitle(run.name, label, label if is_implied else RunTitle(name, label, "").full))
    # Runs of different names may have come to the same label.
    for same in _places(title.short for title in titles):
        for place in same if len(same) > 1 else ():
            titles[place] = titles[place]._replace(short=titles[place].full)
    return titles


def _labels(configs: Sequence[_Texts], with_incidental: bool) -> list[str]:
    values = _values(configs)
    shared = _shared_keys(configs, values)
    keys = [list(shared) for _ in configs]
    # Cached, since each set of equal labels asks again, and an answer may read the values of all runs.
    rank = functools.lru_cache(maxsize=None)(lambda key: _rank(key, values[key]))
    pending = _places(tuple(map(config.get, shared)) for config in configs)
    while pending:
        same = [place for place in pending.pop() if configs[place]]
        own = _values(configs[place] for place in same) if len(same) > 1 else {}
        differing = [key for key, found in own.items() if len(found) > 1]
        # A flag that was not given, or an option of one optimizer, is in some of the configs only.
        partial = [key for key in own if any(key not in configs[place] for place in same)]
        candidates = [*sorted(differing, key=rank), *sorted(partial, key=rank)]
        telling = (key for key in candidates if not rank(key).is_incidental)
        key = next(telling, candidates[0] if candidates and with_incidental else None)
        if key is not None:
            for place in same:
                keys[place].append(key)
            pending += [[same[at] for at in part] for part in _places(configs[p].get(key) for p in same)]
    names = _short_names(list(dict.fromkeys(key for own_keys in keys for key in own_keys)))
    shown = {key: _short_values(values[key]) for key in names}
    return [
        ", ".join(f"{names[key]}={shown[key][config[key]]}" for key in own_keys if key in config)
        for config, own_keys in zip(configs, keys)
    ]


def _shared_keys(configs: Sequence[_Texts], values: Mapping[str, set[str]]) -> list[str]:
    """Returns the few keys that every label shows. Those that tell more runs apart take precedence."""
    telling = _in_order(
        {k: found for k, found in values.items() if len(found) > 1 and not is_incidental(k, found)}
    )
    needed: list[str] = []
    rows: list[tuple[str | None, ...]] = [()] * len(configs)
    for key in telling:
        longer = [(*row, config.get(key)) for row, config in zip(rows, configs)]
        if len(needed) < _MOST_KEYS and len(set(longer)) > len(set(rows)):
            needed, rows = [*needed, key], longer
    room = _MOST_KEYS if len(telling) <= _MOST_KEYS else max(len(needed), _MOST_KEYS - 1)
    chosen = list(dict.fromkeys([*needed, *telling]))[:room]
    return [key for key in telling if key in chosen]


def _in_order(values: Mapping[str, set[str]]) -> list[str]:
    return sorted(values, key=lambda key: _rank(key, values[key]))


def _rank(key: str, values: Iterable[str]) -> _KeyRank:
    words = words_of(key)
    return _KeyRank(is_incidental(key, values), words.endswith("seed"), not _LEARNING_RATE.search(words))


def _texts(config: FlatConfig) -> dict[str, str]:
    return {key: value_text(value) for key, value in config.items()}


def _values(configs: Iterable[_Texts]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = {}
    for config in configs:
        for key, value in config.items():
            values.setdefault(key, set()).add(value)
    return values


def _places(items: Iterable[Hashable]) -> list[list[int]]:
    """Groups the positions of equal items."""
    places: dict[Hashable, list[int]] = {}
    for place, item in enumerate(items):
        places.setdefault(item, []).append(place)
    return list(places.values())


def _short_names(keys: Sequence[str]) -> dict[str, str]:
    """Drops the sections of a key, unless its last part is ambiguous or says too little."""
    whole = [re.sub(r"\.(_target_|class_path)$", "", key).replace(".init_args.", ".") for key in keys]
    last = [key.rpartition(".")[2] for key in whole]
    vague = ("name", "type", "size", "value", "path", "")
    short = [key if last.count(end) > 1 or end in vague else end for key, end in zip(whole, last)]
    return {key: name if short.count(name) == 1 else key for key, name in zip(keys, short)}


def _short_values(values: set[str]) -> dict[str, str]:
    rounded = short_numbers(values)
    short = short_texts(rounded.values(), _LONGEST_VALUE)
    return {value: short[text] for value, text in rounded.items()}
