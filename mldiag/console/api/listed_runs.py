"""Adds to the index's rows what depends on other runs or on the user: labels, units and rights."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

from mldiag.console.charts.metric_display import unit_of_last_value
from mldiag.console.request_context import RequestContext
from mldiag.console.state import result_cache
from mldiag.index.labelling import Labeller
from mldiag.index.search import Search
from mldiag.model.identity import Pipeline
from mldiag.store.edits import RESTORABLE_FOR

_PEERS = result_cache(32_000_000, lambda peers: 500 + 5 * len(repr(peers)))  # in estimated bytes


def labeller_of(context: RequestContext, search: Search) -> Labeller:
    return Labeller(search, context.service(_PEERS))


def for_user(context: RequestContext) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Returns a function that makes a ``ListedRun`` of a labelled row. It blocks.

    It copies the row, because users who may read the same pipelines share the cached ones.
    """

    @functools.cache
    def may_edit(pipelines: str) -> bool:
        return all(context.principal.may_edit(each and Pipeline(*each)) for each in json.loads(pipelines))

    def finish(run: dict[str, Any]) -> dict[str, Any]:
        units = {name: unit_of_last_value(name) for name in run["last_metrics"]}
        return {key: value for key, value in run.items() if key != "indexed"} | {
            "units": {name: unit for name, unit in units.items() if unit},
            "may_edit": may_edit(run["indexed"]["pipelines"]),
            "restorable_until": run["deleted_at"] and run["deleted_at"] + RESTORABLE_FOR,
        }

    return finish
