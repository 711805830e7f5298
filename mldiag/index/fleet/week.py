"""Reads where the last week's hours went, in the pipelines that a user may read."""

from __future__ import annotations

import datetime
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import func, select

from mldiag.analysis.performance.machine_hours import USES
from mldiag.index.fleet.tables import DAY, EARLIER_DAYS, first_day
from mldiag.index.fleet.writing import amounts_of
from mldiag.index.schema import storable
from mldiag.index.search import Search
from mldiag.model.causes import CAUSES
from mldiag.model.findings import KINDS
from mldiag.model.identity import Pipeline

_HOUR = 3_600_000  # milliseconds
_RESOURCES = ("machine_hours", "accelerator_hours")


class Week:
    """Queries the totals since the start of the last week. It is valid for one transaction."""

    def __init__(self, search: Search) -> None:
        self._search, self._tables, self._first = search, search.tables.fleet, first_day()

    def summary(self) -> dict[str, Any]:
        whole, by_scope = _usage() | {"runs": 0}, defaultdict[int, Any](lambda: _usage() | {"runs": 0})
        counts = {"unread": 0, "unreadable": 0}
        for (scope, kind, name), times, hours in self._sums(("use", "runs"), "scope", "kind", "name"):
            if name in counts:
                counts[name] += times
                continue
            for usage in (whole, by_scope[scope]):
                if kind == "runs":
                    usage["runs"] += times
                else:
                    _add(usage, name, hours)
        lists = {"days": self._days(), "pipelines": self._pipelines(by_scope), **self._costs()}
        return {"since": self._first * DAY, **whole, **counts, **lists}

    def is_due(self) -> bool:
        """Whether any run's hours should be read now."""
        runs = self._tables.runs
        return bool(
            self._search.connection.scalar(select(runs.c.id).where(runs.c.hours_due <= time.time()).limit(1))
        )

    def runs_behind(self, kind: str, name: str, limit: int) -> list[dict[str, Any]]:
        """Returns the runs in which a cause or a finding cost most."""
        search, costs, runs, name = self._search, self._tables.costs, self._tables.runs, storable(name)
        query = select(costs.c.run, costs.c.json, runs.c.amounts).where(runs.c.id == costs.c.run)
        query = query.where(costs.c.kind == kind, costs.c.name == name, costs.c.day >= self._first)
        query = query.where(search.visible(costs)).order_by(costs.c.machine.desc()).limit(limit)
        rows = search.connection.execute(query).all()
        shown, found = search.shown([row.run for row in rows]), []
        for row in rows:
            own = [
                a
                for a in amounts_of(row.amounts)
                if (a.kind, a.name) == (kind, name) and a.day >= self._first
            ]
            hours = (sum(a.machine for a in own) / _HOUR, sum(a.accelerator for a in own) / _HOUR)
            run = {key: shown[row.run][key] for key in ("id", "name", "state", "task", "started_at")}
            found.append(run | json.loads(row.json) | dict(zip(_RESOURCES, hours, strict=True)))
        return sorted(found, key=lambda run: -run["machine_hours"])

    def _sums(self, kinds: tuple[str, ...], *by: str) -> Iterator[tuple[Any, int, tuple[float, float]]]:
        totals = self._tables.totals
        keys, sums = [totals.c[name] for name in by], (totals.c.times, totals.c.machine, totals.c.accelerator)
        query = select(*keys, *map(func.sum, sums)).group_by(*keys)
        query = query.where(
            totals.c.day >= self._first, totals.c.kind.in_(kinds), self._search.visible(totals)
        )
        for *key, times, machine, accelerator in self._search.connection.execute(query):
            yield key, int(times), (int(machine) / _HOUR, int(accelerator) / _HOUR)

    def _days(self) -> list[dict[str, Any]]:
        days = [{"date": _date(self._first + number), **_usage()} for number in range(EARLIER_DAYS + 1)]
        for (day, name), _, hours in self._sums(("use",), "day", "name"):
            _add(days[min(day - self._first, EARLIER_DAYS)], name, hours)
        return days

    def _costs(self) -> dict[str, list[dict[str, Any]]]:
        found: dict[str, list[dict[str, Any]]] = {"cause": [], "finding": []}
        for (kind, name), times, hours in self._sums(tuple(found), "kind", "name"):
            title = KINDS.get(name) if kind == "finding" else CAUSES[name].summary if name in CAUSES else None
            own = {"name": name, "title": title or name, "count": times}
            found[kind].append(own | dict(zip(_RESOURCES, hours, strict=True)))
        return {
            "causes": sorted(found["cause"], key=lambda c: (-c["count"], -c["machine_hours"], c["name"])),
            "findings": sorted(found["finding"], key=lambda c: (-c["machine_hours"], -c["count"], c["name"])),
        }

    def _pipelines(self, by_scope: dict[int, Any]) -> list[dict[str, Any]]:
        """Lists every pipeline, the most machine hours first. All other runs share one entry."""
        search, pipelines, scopes = self._search, self._tables.pipelines, self._search.tables.scopes
        query = select(pipelines, scopes.c.pipelines).where(scopes.c.id == pipelines.c.scope)
        found = [
            {
                "pipeline": Pipeline(*json.loads(row.pipelines)[0])._asdict(),
                "latest": json.loads(row.latest),
                **(by_scope.pop(row.scope, None) or _usage() | {"runs": 0}),
            }
            for row in search.connection.execute(query.where(search.visible(pipelines)))
        ]
        if others := by_scope.values():
            sums = {key: {use: sum(o[key][use] for o in others) for use in USES} for key in _RESOURCES}
            found.append({"pipeline": None, "latest": [], "runs": sum(o["runs"] for o in others), **sums})

        def order(each: dict[str, Any]) -> tuple[float, float]:
            latest = each["latest"]
            return sum(each["machine_hours"].values()), latest[0]["started_at"] if latest else 0

        return sorted(found, key=order, reverse=True)


def _usage() -> dict[str, Any]:
    return {key: dict.fromkeys(USES, 0.0) for key in _RESOURCES}


def _add(usage: dict[str, Any], use: str, hours: tuple[float, float]) -> None:
    for key, own in zip(_RESOURCES, hours, strict=True):
        usage[key][use] += own


def _date(day: int) -> str:
    return (datetime.date(1970, 1, 1) + datetime.timedelta(day)).isoformat()
