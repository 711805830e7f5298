"""MLflow, on its default local back end, SQLite."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from benchmarks.tools.tool import Record, Tool
from benchmarks.workload import Point


@contextlib.contextmanager
def recording(folder: Path, *, synchronous: bool) -> Iterator[Record]:
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
    with mlflow.start_run():
        yield lambda values, step: mlflow.log_metrics(values, step=step, synchronous=synchronous)
        mlflow.flush_async_logging()


def read(folder: Path) -> list[Point]:
    # Not through its client, which takes seconds to start.
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as database:
        return database.execute("SELECT step, key, value FROM metrics").fetchall()


SYNC = Tool(
    name="MLflow",
    distribution="mlflow",
    package_import="import mlflow",
    recording=functools.partial(recording, synchronous=True),
    read=read,
    environment={"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""},
)
ASYNC = dataclasses.replace(
    SYNC, name="MLflow async", recording=functools.partial(recording, synchronous=False)
)
