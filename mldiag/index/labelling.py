"""Labels listed runs by the config in which each differs from its peers, whatever the list's filter and page.

A run's peers are the newest runs of its sweep, or else of its recorded name, that the user may read.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import or_, select

from mldiag.index.filters import RunSelection
from mldiag.index.groups import group_id
from mldiag.index.search import Search
from mldiag.model.labels import config_labels, label_keys, unless_in_name

MOST_OF_A_SWEEP, MOST_OF_A_NAME = 200, 50

Config = dict[str, Any]


class Peers(NamedTuple):
    """What labelling needs of one set of peers."""

    labels: dict[str, str]  # by run id
    keys: list[str]  # those that the labels show
    extremes: list[Config]  # a few configs that differ in all of these keys
    constant: Config  # the values that all of them share


PeerCache = Callable[[Hashable, Callable[[], Peers]], Peers]


class Labeller:
    """Labels runs within one transaction. ``cache`` keeps each set of peers until one of them changes."""

    def __init__(self, search: Search, cache: PeerCache) -> None:
        self._search, self._cache = search, cache
        self._sources = [search]
        if search.selection.deleted:  # a deleted run is still told apart from those that were kept
            self._sources.append(
                Search(search.connection, search.tables, RunSelection(search.selection.readable))
            )

    def label(self, listed: Sequence[dict[str, Any]]) -> list[str]:
        """Sets each run's ``label`` and ``sweep_group``. Returns the labels' keys, if all runs are peers."""
        families, search = self._search.tables.families, self._search
        wanted = {run["indexed"][column] for run in listed for column in ("sweep", "family")} - {None}
        rows = search.connection.execute(families.select().where(families.c.id.in_(wanted)))
        revisions = {row.id: row.revision for row in rows}

        @functools.cache
        def peers_in(column: str, family: int) -> Peers:
            key = (column, family, revisions[family], search.selection.readable, search.selection.deleted)
            return self._cache(key, lambda: _peers_of(self._configs(column, family)))

        used: dict[int, Peers] = {}
        for run in listed:
            indexed, sweep = run["indexed"], run["indexed"]["sweep"]
            in_sweep = sweep and (indexed["sweep_is_sure"] or len(peers_in("sweep", sweep).labels) > 1)
            column = "sweep" if in_sweep else "family"
            peers = used[indexed[column]] = peers_in(column, indexed[column])
            is_renamed = run["name"] != run["recorded_name"]
            run["label"] = "" if is_renamed else unless_in_name(_label(run, peers), run["name"])
            run["sweep_group"] = group_id(sweep) if in_sweep else None
        return next(iter(used.values())).keys if len(used) == 1 else []

    def _configs(self, column: str, family: int) -> dict[str, Config]:
        runs, shown = self._search.tables.runs, self._search.tables.shown
        newest = (
            select(runs.c.id, runs.c.start)
            .where(runs.c[column] == family, or_(*(each.visible(runs) for each in self._sources)))
            .order_by(runs.c.start.desc(), runs.c.id.desc())
            .limit(MOST_OF_A_SWEEP if column == "sweep" else MOST_OF_A_NAME)
            .subquery()
        )
        query = select(shown.c.json).where(shown.c.id == newest.c.id).order_by(newest.c.start, newest.c.id)
        return {run["id"]: run["config"] for run in map(json.loads, self._search.connection.scalars(query))}


def _peers_of(configs: Mapping[str, Config]) -> Peers:
    first: Config = {}
    differing = set()
    for config in configs.values():
        for key, value in config.items():
            if first.setdefault(key, value) != value or type(first[key]) is not type(value):
                differing.add(key)
    # Most keys are the same in all runs, and labelling is much quicker without them.
    varied = [_only(config, (key for key in config if key in differing)) for config in configs.values()]
    keys = label_keys(varied)
    extremes = [
        _only(pick((each for each in varied if key in each), key=lambda each: str(each[key])), keys)
        for key in keys
        for pick in (min, max)
    ]
    constant = {key: value for key, value in first.items() if key not in differing}
    return Peers(dict(zip(configs, config_labels(varied), strict=True)), keys, extremes, constant)


def _label(run: Mapping[str, Any], peers: Peers) -> str:
    if run["id"] in peers.labels:
        return peers.labels[run["id"]]
    # It is older than its peers, so it may also differ in what they all share.
    config = run["config"]
    shared = {key: value for key, value in peers.constant.items() if config.get(key, value) != value}
    others = [each | shared for each in peers.extremes or [{}]]
    return config_labels([*others, _only(config, [*peers.keys, *shared])])[-1]


def _only(config: Config, keys: Iterable[str]) -> Config:
    return {key: config[key] for key in keys if key in config}
