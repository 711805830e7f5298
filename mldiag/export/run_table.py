"""Builds the exported table that has one row for each run."""

from __future__ import annotations

import dataclasses
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mldiag.export.cells import as_type, column_types, flattened
from mldiag.export.tables import CELLS_IN_A_BATCH, ExportTable
from mldiag.store.run import Run

_COLUMNS: dict[str, type] = {
    "run_id": str,
    "run_name": str,
    "state": str,
    "exit_code": int,
    "pipeline": str,
    "pipeline_run": str,
    "task": str,
    "index": int,
    "started_at": float,
    "ended_at": float,
    "attempts": int,
    "step": int,
    "tags": str,
    "note": str,
}
_SAME_NAME = ("state", "exit_code", "started_at", "ended_at", "step", "note")
_BYTES_IN_MEMORY = 16_000_000


def runs_table(runs: Iterable[Run]) -> ExportTable:
    """Returns a table of runs, with a column for each config key and each last metric."""

    def row(run: Run) -> dict[str, Any]:
        values = {key: getattr(run, key) for key in ("id", "name", "tags", "last_metrics", *_SAME_NAME)}
        values |= {"task": run.task and dataclasses.asdict(run.task), "attempt_count": len(run.attempts)}
        return _row(values) | dict(flattened("config", run.config))

    return _table(_COLUMNS, map(row, runs))


def listed_runs_table(runs: Iterable[Mapping[str, Any]]) -> ExportTable:
    """Like ``runs_table``, for runs as the API lists them. It also has their labels and failures."""
    added = {"label": str, "failure": str}
    rows = (
        _row(run) | {key: run[key] for key in added} | {f"config.{k}": v for k, v in run["config"].items()}
        for run in runs
    )
    return _table(_COLUMNS | added, rows)


def _row(run: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "run_id": run["id"],
        "run_name": run["name"],
        "attempts": run["attempt_count"],
        "tags": ",".join(run["tags"]),
        **{key: run[key] for key in _SAME_NAME},
        **{key: value for key, value in (run["task"] or {}).items() if key in _COLUMNS},
        **{f"metrics.{name}": float(value) for name, value in run["last_metrics"].items()},
    }


def _table(first_columns: Mapping[str, type], rows: Iterable[Mapping[str, Any]]) -> ExportTable:
    """Keeps the rows in a temporary file, because the columns are known only after the last one."""
    kept = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115

    def keep(row: Mapping[str, Any]) -> Mapping[str, Any]:
        kept.write(json.dumps(row).encode() + b"\n")
        return row

    found = column_types(map(keep, rows))
    columns = {**first_columns, **{name: kind for name, kind in found.items() if name not in first_columns}}

    def batches() -> Iterator[Sequence[Sequence[Any]]]:
        with kept:
            kept.seek(0)
            stored, size = map(json.loads, kept), 1 + CELLS_IN_A_BATCH // len(columns)
            while some := list(itertools.islice(stored, size)):
                yield [[as_type(kind, row.get(name)) for row in some] for name, kind in columns.items()]

    return ExportTable(columns, batches())
