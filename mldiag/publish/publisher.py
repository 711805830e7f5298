"""Sends what the store holds of a run to each destination."""

from __future__ import annotations

import functools
import itertools
import pkgutil
import time

from mldiag.model.destinations import DESTINATIONS
from mldiag.model.errors import MLDiagError
from mldiag.model.states import describe_error
from mldiag.publish.destination import Destination, MetricPoint
from mldiag.publish.points import PointFeed
from mldiag.settings import Settings
from mldiag.store.formats.records import Status
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles

_CACHE_BYTES = 16 << 20  # small, because this also runs in the agent
_SECONDS_BETWEEN_REQUESTS = 0.03  # keeps a long backlog under a service's rate limit


def check_publishing(settings: Settings) -> None:
    """Raise SettingError if a destination in ``publish_to`` lacks a setting or a library."""
    for name, destination in zip(settings.publishes_to, Publisher(settings).destinations, strict=True):
        destination.check(name)


class Publisher:
    """Publishes to the destinations in ``publish_to``, and remembers which points each has received."""

    def __init__(self, settings: Settings) -> None:
        classes = [pkgutil.resolve_name(DESTINATIONS[name]) for name in settings.publishes_to]
        self.destinations: list[Destination] = [each(settings) for each in classes]
        # For each destination, run and writer: its feed, and the batch that is not sent yet.
        self._feeds: dict[tuple[str, str, str], tuple[PointFeed, list[MetricPoint]]] = {}

    def publish_run(self, run: Run) -> list[str]:
        """Send every attempt and host of a run to every destination, and return the problems."""
        problems = [
            self.publish(destination, run.source, status, attempt.number)
            for attempt in run.attempts
            for status in run.writers(attempt.id)
            for destination in self.destinations
        ]
        return list(dict.fromkeys(filter(None, problems)))

    def publish(self, to: Destination, source: RunFiles, status: Status, attempt: int = 1) -> str | None:
        """Send what is new of one writer, and return the problem if there is one. The next call resumes."""
        problem = None
        for send in (to.update, functools.partial(self._send_points, to, attempt)):
            try:  # each by itself, so that a bad trace holds back no points
                problem = send(source, status) or problem
            except Exception as error:
                reason = error if isinstance(error, MLDiagError) else describe_error(error)
                problem = f"{to.title} is not up to date: {reason}"
        return problem

    def _send_points(self, to: Destination, attempt: int, source: RunFiles, status: Status) -> str | None:
        key, refusal = (to.title, status.run_id, status.writer), None
        feed, batch = self._feeds.setdefault(key, (PointFeed(to.points_per_chunk), []))
        feed.catch_up(source.chunks(status, ChunkCache(_CACHE_BYTES)), attempt)
        while True:
            for point in itertools.islice(feed, to.points_per_request - len(batch)):
                batch.append(point)
            if not batch:
                return refusal
            try:
                to.add_points(status, list(batch))
            except Exception as error:
                if not to.is_refusal(error):
                    raise
                refusal = f"{to.title} has refused some points: {error}"
            batch.clear()
            time.sleep(_SECONDS_BETWEEN_REQUESTS)
