"""Reads a sweep from the index: each run's value of one metric, with the config that varies among them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import func, select

from mldiag.index.entries import value_of
from mldiag.index.groups import group_id, group_name, inferred_goal
from mldiag.index.schema import MAX_VALUES
from mldiag.index.search import Search
from mldiag.model import names
from mldiag.model.identity import path_key
from mldiag.model.labels import RunFacts, RunTitle, is_incidental, run_titles, value_text, varying_keys
from mldiag.model.margins import goal_of
from mldiag.model.shortening import short_numbers, short_texts
from mldiag.store.read.follow import in_batches

MAX_RUNS, MAX_KEYS = 5000, 30
_MOST_METRICS = 500
_LONGEST_CATEGORY = 18
_USUALLY_LOGARITHMIC = re.compile(r"(^| )(lr|learning rate|weight decay|wd|eps|epsilon|alpha|lambda)$")

Listed = dict[str, Any]  # a run's row in the index


def read_runs(search: Search, run_ids: Sequence[str] = ()) -> tuple[list[Listed], int]:
    """Returns the newest runs that match the search, and these ids if any, by start. Also counts them all."""
    runs, folders = search.tables.runs, search.tables.folders
    clauses = search.matching(runs)
    if run_ids:
        clauses.append(runs.c.id.in_(select(folders.c.id).where(folders.c.key.in_(map(path_key, run_ids)))))
    newest = select(runs.c.id).where(*clauses).order_by(runs.c.start.desc(), runs.c.id.desc()).limit(MAX_RUNS)
    ids = list(search.connection.scalars(newest))[::-1]
    total = len(ids)
    if total == MAX_RUNS:
        total = search.connection.execute(select(func.count()).select_from(runs).where(*clauses)).scalar_one()
    shown = {
        number: run for batch in in_batches(ids, MAX_VALUES) for number, run in search.shown(batch).items()
    }
    return [shown[number] for number in ids], total


def titles_of(runs: Iterable[Listed]) -> list[RunTitle]:
    return run_titles(
        [
            RunFacts(
                run["name"],
                run["config"],
                run["started_at"],
                run["task"] and run["task"]["pipeline_run"],
                run["name"] != run["recorded_name"],
            )
            for run in runs
        ]
    )


def sweep_of(found: Sequence[Listed], metric: str | None, goal: str | None) -> dict[str, Any]:
    """Returns what the API's ``Sweep`` says about these runs."""
    parents = {run["parent"] for run in found}
    runs = [run for run in found if run["id"] not in parents]  # a task only holds its trials
    counts = Counter(name for run in runs for name in run["last_metrics"])
    studied = {name for run in runs for name in run["goals"]}
    few = max(counts.values(), default=0) / 5
    metrics = sorted(counts, key=lambda n: (counts[n] < few, *_usefulness(n, studied), -counts[n], len(n), n))
    metric = metric or next(iter(metrics), None)
    goal = goal or (inferred_goal(metric, runs[-1]) if metric and runs else "min")
    keys = _keys(runs)
    shown = [key["name"] for key in keys[:MAX_KEYS]]
    sweep = _shared_sweep(runs)
    points = [
        {key: run[key] for key in ("id", "name", "state", "failure", "non_finite_loss", "started_at")}
        | {"title": title.short, "value": run["last_metrics"].get(metric)}
        | {"config": {key: value_text(run["config"][key]) for key in shown if key in run["config"]}}
        for run, title in zip(runs, titles_of(runs), strict=True)
    ]
    return {
        "name": _name(runs),
        "group": None if sweep is None else group_id(sweep),
        "metrics": [{"name": name, "runs": counts[name]} for name in metrics[:_MOST_METRICS]],
        "metric": metric,
        "goal": goal,
        "best": _best(points, goal),
        "keys": keys[:MAX_KEYS],
        "key_count": len(keys),
        "runs": points,
    }


def _usefulness(name: str, studied: set[str]) -> tuple[bool, ...]:
    """Orders metrics: a study's objective, then held-out results, losses, other results, and the rest."""
    is_own = not name.startswith(
        (names.STEP_TIME, names.PHASE_PREFIX, names.PART_PREFIX, names.SYSTEM_PREFIX)
    )
    is_result = is_own and (names.is_loss(name) or bool(goal_of(name)))
    is_held_out = is_result and names.is_held_out(name)
    return (
        name not in studied,
        not is_held_out,
        not (is_own and names.is_loss(name)),
        not is_result,
        not is_own,
    )


def _best(points: Sequence[dict[str, Any]], goal: str) -> str | None:
    """Picks as the table's groups do: one that stopped early wins only if none succeeded or runs."""

    def rank(point: dict[str, Any]) -> tuple[bool, float]:
        value = float(point["value"])
        return point["state"] not in ("succeeded", "running"), -value if goal == "max" else value

    valued = [
        each
        for each in reversed(points)
        if each["value"] is not None and not math.isnan(float(each["value"]))
    ]
    return str(min(valued, key=rank)["id"]) if valued else None


def _keys(runs: Sequence[Listed]) -> list[dict[str, Any]]:
    """Describes an axis for each key that varies. Paths and ids count only if nothing else does."""
    configs = [run["config"] for run in runs if run["config"]]
    held = Counter(key for config in configs for key in config)
    # A flag that only some commands have varies too, unless a run failed before it had its whole config.
    complete = [run["config"] for run in runs if run["config"] and run["state"] == "succeeded"]
    flags = [
        key
        for key in held
        if 0 < sum(config.get(key) is True for config in complete) == held[key] < len(complete)
    ]
    values = {
        key: {value_text(config[key]) for config in configs if key in config}
        for key in (*varying_keys(configs), *flags)
    }
    chosen = [key for key in values if not is_incidental(key, values[key])] or list(values)
    return [_axis(key, values[key]) for key in chosen]


def _axis(key: str, values: set[str]) -> dict[str, Any]:
    parsed = {text: value_of(text) for text in values - {"null"}}
    numbers = [each.number for each in parsed.values() if each.number is not None and each.text is None]
    if len(numbers) == len(parsed) > 1 and all(map(math.isfinite, numbers)):
        positive = sorted(number for number in numbers if number > 0)
        is_log = False
        if len(positive) > 1 and min(numbers) >= 0 and not names.words_of(key).endswith("seed"):
            ratio, middle = (
                positive[-1] / positive[0],
                positive[len(positive) // 2 - (len(positive) % 2 == 0)],
            )
            is_rate = bool(_USUALLY_LOGARITHMIC.search(names.words_of(key)))
            is_log = ratio >= 8 and (is_rate or (len(positive) > 2 and middle <= positive[-1] / 4))
        return {"name": key, "scale": "log" if is_log else "linear", "categories": None}
    rounded = short_numbers(values)
    short = short_texts(rounded.values(), _LONGEST_CATEGORY)
    ordered = sorted(
        values, key=lambda text: (value_of(text).number is None, value_of(text).number or 0, text)
    )
    return {"name": key, "scale": "category", "categories": {text: short[rounded[text]] for text in ordered}}


def _shared_sweep(runs: Sequence[Listed]) -> int | None:
    sweeps: set[int | None] = {run["indexed"]["sweep"] for run in runs}
    return sweeps.pop() if len(sweeps) == 1 else None


def _name(runs: Sequence[Listed]) -> str | None:
    """Names the sweep or the pipeline run that all these runs belong to, or else the name that they share."""
    if not runs:
        return None
    if _shared_sweep(runs) is not None:
        return group_name(runs[-1], "sweep")
    if all(run["task"] for run in runs) and len({group_name(run, "pipeline_run") for run in runs}) == 1:
        return group_name(runs[-1], "pipeline_run")
    return str(runs[0]["recorded_name"]) if len({run["recorded_name"] for run in runs}) == 1 else None
