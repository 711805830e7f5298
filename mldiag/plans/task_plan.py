"""One task's part of a plan, which travels as plain data to hosts that may have only mldiag's core."""

from __future__ import annotations

import base64
import dataclasses
import io
import zoneinfo
from dataclasses import dataclass
from datetime import timezone, tzinfo
from typing import Any

from mldiag.plans.calendars import UTC, parse_runs, zone_file, zone_named
from mldiag.plans.runs import Always, CronWindow, Runs


@dataclass(frozen=True)
class Budget:
    """The most that one run may capture. None means no limit."""

    captures: int | None = None
    size: int | None = None  # bytes

    def less(self, captures: int, size: int) -> Budget:
        return Budget(
            None if self.captures is None else max(0, self.captures - captures),
            None if self.size is None else max(0, self.size - size),
        )

    def __bool__(self) -> bool:
        return self != Budget()

    def __str__(self) -> str:
        parts = [] if self.captures is None else [f"{self.captures} capture" + "s" * (self.captures != 1)]
        if self.size is not None:
            power = min(4, (len(str(self.size)) - 1) // 3)
            parts.append(f"{self.size / 1000**power:.4g}{('B', 'kB', 'MB', 'GB', 'TB')[power]}")
        return " and ".join(parts) or "no limit"


@dataclass(frozen=True)
class TaskRule:
    """A plan's rule that matches the task."""

    number: int  # its place in the plan, from 1
    profile: str
    ranks: str | None
    options: str
    runs: Runs


@dataclass(frozen=True)
class TaskPlan:
    """The rules for one task. Compiled pipelines store its data, so add keys but never change one."""

    rules: tuple[TaskRule, ...]
    budget: Budget
    timezone: str = UTC
    zone_data: str | None = None  # the zone's TZif file, in base64

    @property
    def zone(self) -> tzinfo:
        if self.zone_data:
            return zoneinfo.ZoneInfo.from_file(io.BytesIO(base64.b64decode(self.zone_data)))
        return timezone.utc if self.timezone == UTC else zone_named(self.timezone)

    def self_contained(self) -> TaskPlan:
        """Embed the time zone's rules, for an image that has neither pendulum nor a zone database."""
        if self.timezone == UTC or all(rule.runs == Always() for rule in self.rules):
            return dataclasses.replace(self, timezone=UTC)
        return dataclasses.replace(self, zone_data=base64.b64encode(zone_file(self.timezone)).decode())

    def to_data(self) -> dict[str, Any]:
        rules = [
            {**vars(rule), "runs": vars(rule.runs) if isinstance(rule.runs, CronWindow) else str(rule.runs)}
            for rule in self.rules
        ]
        return {**vars(self), "rules": rules, "budget": vars(self.budget)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> TaskPlan:
        rules = tuple(
            TaskRule(rule["number"], rule["profile"], rule["ranks"], rule["options"], _runs(rule["runs"]))
            for rule in data["rules"]
        )
        budget = Budget(data["budget"]["captures"], data["budget"]["size"])
        return cls(rules, budget, data["timezone"], data["zone_data"])


def _runs(data: str | dict[str, Any]) -> Runs:
    if isinstance(data, str):
        return parse_runs(data)
    return CronWindow(data["text"], *(tuple(data[each.name]) for each in dataclasses.fields(CronWindow)[1:]))
