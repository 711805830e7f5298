"""Defines ``mldiag.Plan`` and ``mldiag.Rule``, and loads a plan from a mapping or a file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Any, TypeVar

from mldiag.model.errors import SettingError
from mldiag.model.profile_options import options_text
from mldiag.model.quantities import parse_bytes, parse_count
from mldiag.model.schedule_text import as_text, parse_ranks, parse_schedule
from mldiag.model.setting_values import is_set
from mldiag.plans.calendars import parse_runs, parse_zone
from mldiag.plans.files import read_data
from mldiag.plans.patterns import PipelineTask, parse_patterns
from mldiag.plans.runs import Runs, covers
from mldiag.plans.spelling import fields, shown, within
from mldiag.plans.task_plan import Budget, TaskPlan, TaskRule

MAX_RULES = 200
MAX_PATTERNS = 500
_RULE_KEYS = ("tasks", "profile", "ranks", "runs", "options")
_RULE_EXAMPLE = '{tasks: "train_*", profile: 100-110}'

Parsed = TypeVar("Parsed")


@dataclass(frozen=True, init=False)
class Rule:
    """One rule of a plan: which tasks are profiled, on what schedule, and in which pipeline runs.

    :param tasks: Patterns for the names of tasks or of their groups, such as ``"train_*"``.
    :param profile: The schedule, such as ``"auto"`` or ``"100-110"``, or ``"off"``. Required.
    :param ranks: The ranks to profile, such as ``"0,2"`` or ``"all"``. By default, as the settings say.
    :param runs: ``"always"``, ``"first of day"``, ``"first of week"``, or a cron window such as ``"* 2-4 * *
        mon-fri"``.
    :param options: Profiler options, such as ``"memory"`` or ``{"python": True}``.
    :raises SettingError: If a value is wrong.
    """

    tasks: tuple[str, ...]
    profile: str
    ranks: str | None
    runs: Runs
    options: str

    def __init__(
        self,
        tasks: str | Iterable[str] = "*",
        profile: str | int | None = None,
        *,
        ranks: str | int | Iterable[int] | None = None,
        runs: str = "always",
        options: str | Mapping[str, object] | Iterable[str] | None = None,
    ) -> None:
        vars(self).update(
            tasks=_parsed("tasks", parse_patterns, tasks),
            profile=_parsed("profile", _schedule, profile),
            ranks=_parsed("ranks", _ranks, ranks),
            runs=_parsed("runs", parse_runs, runs),
            options=_parsed("options", _options, options),
        )


@dataclass(frozen=True, init=False)
class Plan:
    """A whole pipeline's profile schedule. Each task follows the first rule that applies to it.

    :param rules: ``Rule`` objects, or mappings with the same keys.
    :param timezone: The IANA zone in which days, weeks and cron windows are counted.
    :param budget: The most that one run may capture, such as ``{"captures": 10, "size": "2GB"}``.
    :raises SettingError: If a value is wrong, or there are neither rules nor a budget.
    """

    rules: tuple[Rule, ...]
    timezone: str
    budget: Budget

    def __init__(
        self,
        rules: Iterable[Rule | Mapping[str, Any]] = (),
        *,
        timezone: str | tzinfo = "UTC",
        budget: Mapping[str, object] | None = None,
    ) -> None:
        vars(self).update(
            rules=_rules(rules),
            timezone=_parsed("timezone", parse_zone, timezone),
            budget=_parsed("budget", _budget, budget),
        )
        if not self.rules and not self.budget:
            raise SettingError(f"The plan has no rules. List some under rules, such as {_RULE_EXAMPLE}.")


PlanSource = Plan | Mapping[str, Any] | str | os.PathLike[str]


def load_plan(source: PlanSource, beside: str | None = None) -> Plan:
    """Load a plan. A relative path is tried next to the file ``beside``, then in the working directory."""
    if isinstance(source, Plan):
        return source
    if isinstance(source, Mapping):
        with within("Wrong plan"):
            return _plan(source)
    if not isinstance(source, (str, os.PathLike)):
        raise SettingError(f"A plan is a mldiag.Plan, a mapping or a file's path, not {shown(source)}.")
    if re.search(r"://|[\n\0]", str(source)):
        raise SettingError(f"Give the path of a plan file on this machine, not {shown(source)}.")
    path = Path(os.path.expanduser(source))
    places = [Path(beside).parent / path, path] if beside else [path]
    path = next(filter(os.path.exists, places), places[0])
    with within(str(path)):
        return _plan(read_data(path))


def plan_for(plan: Plan, task: PipelineTask) -> TaskPlan:
    """Return one task's part of a plan: the rules that can apply to it."""
    reachable: list[TaskRule] = []
    for number, rule in enumerate(plan.rules, 1):
        if any(map(task.matches, rule.tasks)) and not any(covers(r.runs, rule.runs) for r in reachable):
            reachable.append(TaskRule(number, rule.profile, rule.ranks, rule.options, rule.runs))
    return TaskPlan(tuple(reachable), plan.budget, plan.timezone)


def _parsed(key: str, parse: Callable[[Any], Parsed], value: object) -> Parsed:
    with within(key):
        return parse(value)


def _plan(data: object) -> Plan:
    keys = ("rules", "timezone", "budget")
    return Plan(**fields({} if data is None else data, keys, f"rules: [{_RULE_EXAMPLE}]", _RULE_KEYS))


def _rules(value: Any) -> tuple[Rule, ...]:
    is_list = isinstance(value, Iterable) and not isinstance(value, (str, Mapping))
    items = list(value) if is_list else [value] if is_set(value) else []
    if len(items) > MAX_RULES:
        raise SettingError(f"The plan has {len(items)} rules; the limit is {MAX_RULES}.")
    rules = tuple(_parsed(f"rule {number}", _rule, item) for number, item in enumerate(items, 1))
    if (count := sum(len(rule.tasks) for rule in rules)) > MAX_PATTERNS:
        raise SettingError(f"The plan has {count} patterns; the limit is {MAX_PATTERNS}. Use * for several.")
    return rules


def _rule(value: object) -> Rule:
    return value if isinstance(value, Rule) else Rule(**fields(value, _RULE_KEYS, _RULE_EXAMPLE))


def _schedule(value: object) -> str:
    if not is_set(value) or not as_text(value):
        raise SettingError("It is missing. Write a schedule such as auto or 100-110, or off.")
    text = as_text(value)
    return text if text.lower() not in ("no", "false") and parse_schedule(text).rules else "off"


def _ranks(value: object) -> str | None:
    if not is_set(value):
        return None
    spans = parse_ranks(value).spans
    if spans is None:
        return "all"
    return ",".join(str(s.first) if s.first == s.last else f"{s.first}-{s.last}" for s in spans)


def _options(value: object) -> str:
    return ",".join(sorted(options_text(value).split(",")))


def _budget(value: object) -> Budget:
    if isinstance(value, Budget):
        return value
    given = fields(value, ("captures", "size"), "{captures: 10, size: 2GB}") if is_set(value) else {}
    given = {key: int(n) if isinstance(n, float) and n.is_integer() else n for key, n in given.items()}
    parsers = {"captures": parse_count, "size": _size}
    return Budget(**{key: _parsed(key, parsers[key], item) for key, item in given.items() if is_set(item)})


def _size(value: object) -> int:
    text = str(value).strip().replace("_", "")
    if re.fullmatch(r"0+\s*([kmgt]i?)?b?", text, re.IGNORECASE):
        return 0
    return parse_bytes(text + "B" if re.search(r"[0-9\s][kKMGT]i?$", text) else text)  # 2Gi, as in Kubernetes
