"""Publishes metrics as CSV files. It is the example of docs/development/add-a-destination.md."""

import csv
import hashlib
from collections.abc import Sequence
from pathlib import Path

from mldiag.model.identity import path_key
from mldiag.publish.destination import Destination, MetricPoint
from mldiag.store.formats.records import Status


class CsvFolder(Destination):
    """Writes each batch of points to a file under ``published/``, in the working folder."""

    title = "CSV folder"

    def url(self, status: Status) -> str:
        return self._folder(status).as_uri()

    def add_points(self, status: Status, points: Sequence[MetricPoint]) -> None:
        # The file is named after its points, so a repeated batch replaces itself.
        name = hashlib.sha256(" ".join(point.id for point in points).encode()).hexdigest()[:16]
        self._folder(status).mkdir(parents=True, exist_ok=True)
        with (self._folder(status) / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows((point.name, point.step, point.value) for point in points)

    def _folder(self, status: Status) -> Path:
        return Path.cwd() / "published" / path_key(status.run_id)
