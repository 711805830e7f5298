"""Formats the last values of metrics for the terminal."""

from __future__ import annotations

import math
from collections.abc import Iterable

from mldiag.model.names import STEP_TIME, is_held_out, is_loss
from mldiag.model.number_text import describe_digits, describe_time
from mldiag.store.read.last import LastValues
from mldiag.store.run import Run

LAST_VALUE_HEADINGS = ("metric", "last", "at step", "from")


def main_metric(run: Run) -> str | None:
    """Describes the run's training loss. If it has none, another loss or its first metric is used."""
    names = [name for name in run.last_metrics if name != STEP_TIME]
    name = min(names, key=lambda name: (name != "loss", not is_loss(name), is_held_out(name)), default=None)
    if name is None:
        return None
    at = f" at step {run.last_steps[name]}" if name in run.last_steps else ""
    return f"{name} {value_text(name, run.last_metrics[name])}{at}"


def value_text(name: str, value: float) -> str:
    return describe_time(value) if name == STEP_TIME and 0 <= value < math.inf else describe_digits(value, 6)


def last_value_rows(last: LastValues, names: Iterable[str]) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    sources = last.described_sources()
    for name in names:
        shown = value_text(name, last.values[name]) if name in last.values else None
        if name == STEP_TIME and last.step_timing:
            rows.append((name, f"{shown} (steady, {last.step_timing}-timed)", None, sources.get(name)))
        else:
            rows.append((name, shown, last.steps.get(name), sources.get(name)))
    return rows
