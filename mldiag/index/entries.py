"""Extracts what the index keeps of a run."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.index.marks import marks_of
from mldiag.index.schema import LONGEST_TEXT, number_of, storable
from mldiag.model import jsontext
from mldiag.model.causes import UNKNOWN
from mldiag.model.config_values import LARGEST_EXACT_INTEGER, is_version_or_id
from mldiag.model.identity import Task
from mldiag.model.states import UNSUCCESSFUL, State
from mldiag.store.attempts import Attempt
from mldiag.store.run import Run

MAX_CONFIG_KEYS = 1000
_CONFIG_WORDS = 1000  # characters of config values that a search for words reads
_NUMBER = re.compile(r"[-+]?(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)


class ComparableValue(NamedTuple):
    """A metric's or config key's value, in the form in which it is compared. NaN has neither part."""

    number: float | None
    text: str | None


@dataclass(frozen=True)
class IndexEntry:
    """One run's data for the index."""

    columns: dict[str, Any]  # of the table of runs
    pipelines: str  # the pipelines that a user must be allowed to read, as JSON
    shown: str  # the run's row in a list, as JSON, which keeps any text exact


def failure_of(run: Run, attempt: Attempt) -> str | None:
    """Returns an attempt's failure cause in one line. It reads a log only for a lost host."""
    if attempt.state not in UNSUCCESSFUL:
        return None
    if attempt.state == "lost" or any(status.verdict for status in run.writers(attempt.id)):
        verdict = attempt_verdict(run, attempt, whole=False)
        if verdict and verdict.cause != UNKNOWN:
            return f"{verdict.cause}: {verdict.summary}"[:200]
    if error := (attempt.error or "").strip():
        return error.partition("\n")[0][:200]
    if attempt.state == "lost":
        return "its heartbeat stopped"
    return attempt.signal or (f"exit code {attempt.exit_code}" if attempt.exit_code else None)


def entry_of(attempts: Sequence[tuple[Run, Attempt]]) -> IndexEntry:
    """Builds a run's entry from its attempts, by start. Invalid files raise ValueError and the like."""
    run, last = attempts[-1]
    writers = run.writers(last.id)
    name, task = run.name, writers[0].task
    required_pipelines = {
        w.task and w.task.of_pipeline for each, attempt in attempts for w in each.writers(attempt.id)
    }
    pipelines = json.dumps(sorted(required_pipelines, key=json.dumps))
    config = run.info(last.id).config
    duration = max(0.0, (last.ended_at or max(w.heartbeat_at for w in writers)) - last.started_at)
    if last.state not in get_args(State) or not math.isfinite(duration + last.started_at):
        raise ValueError("its state or times make no sense")
    if run.step is not None and not (isinstance(run.step, int) and abs(run.step) < 2**63):
        raise ValueError("its step is not a whole number")
    failure, sweep = failure_of(run, last), _sweep_name(config)
    names = [task.pipeline, task.pipeline_run, task.task] if task else []
    parent, children = run.parent, {child for each, _ in attempts for child in each.children}
    names += [parent, writers[0].parent_name or ""] if parent else []
    # A task with child runs is in no sweep. Its children are: in a named one, or in their parent's.
    group = number_of("sweep", sweep) if sweep else task and _sweep_of(task)
    if parent and not sweep:
        group = number_of("children", parent)
    flat = dict(itertools.islice(_flattened(config), MAX_CONFIG_KEYS))
    names += [name, run.recorded_name, run.id, sweep or "", failure or "", *run.tags]
    words = [*map(storable, dict.fromkeys(names)), storable(run.note, len(run.note)), _words_of(flat)]
    columns = {
        "scope": number_of(pipelines) if run.deleted_at is None else ~number_of(pipelines),
        "name": storable(name),
        "state": last.state,
        "pipeline": task and storable(task.pipeline),
        "task": task and storable(task.task),
        "failure": failure and storable(failure),
        "words": " ".join(words).casefold(),
        "start": last.started_at,
        "duration": duration,
        "step": run.step,
        "pipeline_run": task and pipeline_run_of(task),
        "sweep": None if children else group,
        # On KFP every task has an instance, in a loop or not. Only a second run proves a loop.
        "sweep_is_sure": bool(sweep or parent or (task and task.index is not None)),
        "parent": number_of(parent) if parent else None,
        "family": number_of("name", run.recorded_name),
    }
    shown = {
        "id": run.id,
        "name": name,
        "recorded_name": run.recorded_name,
        "tags": run.tags,
        "note": run.note,
        "deleted_at": run.deleted_at,
        "state": last.state,
        "exit_code": last.exit_code,
        "failure": failure,
        "task": task and dataclasses.asdict(task),
        "sweep": sweep,
        "parent": parent,
        "parent_name": writers[0].parent_name,
        "child_count": len(children),
        "goals": writers[0].goals,
        "step_timing": run.step_timing,
        "attempt_count": len(attempts),
        "started_at": attempts[0][1].started_at,
        "last_started_at": last.started_at,
        "ended_at": last.ended_at,
        "duration": duration,
        "step": run.step,
        "last_metrics": run.last_metrics,
        "config": flat,
        **marks_of(run, last),
    }
    return IndexEntry(columns, pipelines, jsontext.dumps(shown))


def pipeline_run_of(task: Task) -> int:
    return number_of("pipeline run", *task.of_pipeline, task.pipeline_run)


def _sweep_of(task: Task) -> int | None:
    if task.index is None and not task.instance:
        return None
    return number_of("mapped", *task.of_pipeline, task.pipeline_run, task.task)


def _sweep_name(config: Mapping[str, Any]) -> str | None:
    """Returns the config's ``sweep`` as a name, unless it is a boolean or a section."""
    name = config.get("sweep")
    return str(name)[:LONGEST_TEXT] or None if type(name) in (str, int, float) else None


def _words_of(config: Mapping[str, Any]) -> str:
    """Returns a config's distinct values for a search, with texts before numbers, and short ones first."""
    values = {(type(v) is not str, str(v)) for v in config.values() if type(v) in (str, int, float)}
    ordered = sorted(values, key=lambda each: (len(each[1]) > 100, each[0], len(each[1]), each[1]))
    return storable(" ".join(text for _, text in ordered), _CONFIG_WORDS)


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields dotted keys and values, top level first, so that a huge section cannot crowd out the rest."""
    sections = {key: value for key, value in config.items() if isinstance(value, dict) and value}
    for key, value in config.items():
        if key not in sections:
            plain = json.dumps(value, ensure_ascii=False) if isinstance(value, (list, dict)) else value
            if isinstance(plain, int) and abs(plain) >= LARGEST_EXACT_INTEGER:  # or the browser rounds it
                plain = str(plain)
            yield prefix + key, plain[:LONGEST_TEXT] if isinstance(plain, str) else plain
    for key, section in sections.items():
        yield from _flattened(section, f"{prefix}{key}.")


def value_of(given: object) -> ComparableValue:
    """Makes a value comparable. Numeric text counts as a number, since YAML reads 3e-4 as text."""
    if isinstance(given, float):
        return ComparableValue(None if math.isnan(given) else given, None)
    text = given if isinstance(given, str) else json.dumps(given)
    if not _NUMBER.fullmatch(text):
        return ComparableValue(None, storable(text))
    number = float(text)
    if is_version_or_id(text):
        return ComparableValue(number, text)
    with contextlib.suppress(ValueError):
        if abs(number) >= 2**53 and int(text):  # such as a seed, whose last digits a float drops
            return ComparableValue(number, storable(text))
    if math.isinf(number) and not text[-1].isalpha():  # such as the commit 12e4567
        return ComparableValue(None, storable(text))
    return value_of(number)


def fields_of(shown: Mapping[str, Any]) -> dict[tuple[str, str], ComparableValue]:
    """Returns a run's last metrics, config values and tags, by kind and name."""
    return {("tag", storable(tag)): ComparableValue(None, None) for tag in shown["tags"]} | {
        (kind, storable(name)): value_of(value)
        for kind, values in (("metric", shown["last_metrics"]), ("config", shown["config"]))
        for name, value in values.items()
    }
