"""Carries what a store holds of a run to the consoles, and remembers how far each has come."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import time
from typing import Any

from mldiag.model.errors import SettingError
from mldiag.model.states import describe_error
from mldiag.publish.destination import Destination, Point
from mldiag.publish.google.cloud_logging import MetricLogs
from mldiag.publish.google.ml_diagnostics import MLDiagnostics
from mldiag.publish.google.rest import Google, GoogleError
from mldiag.publish.google.vertex_tensorboard import VertexTensorBoard
from mldiag.publish.points import NewPoints
from mldiag.settings import Settings
from mldiag.store.formats.records import Status
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles

# Each with the setting that it needs.
_DESTINATIONS: dict[str, tuple[type[Destination], str | None]] = {
    "cloud_logging": (MetricLogs, None),
    "ml_diagnostics": (MLDiagnostics, "google_location"),
    "vertex_tensorboard": (VertexTensorBoard, "vertex_tensorboard"),
}
_CACHE_BYTES = 16 << 20  # it also runs in the agent
_SECONDS_BETWEEN_REQUESTS = 0.03  # as Google's own uploader leaves


def check_publishing(settings: Settings) -> None:
    """Raises SettingError."""
    for name in settings.publishes_to:
        if (needed := _DESTINATIONS[name][1]) and not getattr(settings, needed):
            raise SettingError(f"publish_to has {name}, which needs the setting {needed}.")
    if settings.publishes_to and not importlib.util.find_spec("gcsfs"):
        raise SettingError("publish_to needs Google's libraries. Install mldiag with its 'google' extra.")


class Publisher:
    def __init__(self, settings: Settings, credentials: Any = None) -> None:
        google = Google(settings.google_endpoint, credentials)
        self.destinations = [_DESTINATIONS[name][0](settings, google) for name in settings.publishes_to]
        self._feeds: dict[tuple[str, str, str], tuple[NewPoints, list[Point]]] = {}  # with the points unsent

    def publish_run(self, run: Run) -> list[str]:
        problems = [
            self.publish(to, run.source, status, attempt.number)
            for attempt in run.attempts
            for status in run.writers(attempt.id)
            for to in self.destinations
        ]
        return list(dict.fromkeys(filter(None, problems)))

    def publish(
        self, to: Destination, source: RunFiles, status: Status, attempt_number: int = 1
    ) -> str | None:
        """Returns what went wrong. The next call goes on from there."""
        problem, send_points = None, functools.partial(self._send_points, to, attempt_number)
        for part in (to.update, send_points):  # a bad trace holds back no points
            try:
                problem = part(source, status) or problem
            except Exception as error:
                problem = (
                    f"{to.title} is not up to date: {describe_error(error).removeprefix('GoogleError: ')}"
                )
        return problem

    def _send_points(
        self, to: Destination, attempt_number: int, source: RunFiles, status: Status
    ) -> str | None:
        key, refusal = (to.title, status.run_id, status.writer), None
        feed, waiting = self._feeds.setdefault(key, (NewPoints(to.points_of_a_chunk), []))
        feed.catch_up(source.chunks(status, ChunkCache(_CACHE_BYTES)), attempt_number)
        while True:
            for point in itertools.islice(feed, to.points_of_a_request - len(waiting)):
                waiting.append(point)
            if not waiting:
                return refusal
            try:
                to.add_points(status, list(waiting))
            except GoogleError as error:
                if error.status != 400:
                    raise
                refusal = f"{to.title} has refused some points: {error}"  # and would again
            waiting.clear()
            time.sleep(_SECONDS_BETWEEN_REQUESTS)
