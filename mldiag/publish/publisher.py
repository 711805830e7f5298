"""Sends what the store holds of a run to each destination."""

from __future__ import annotations

import functools
import itertools
import pkgutil
import time
from typing import NamedTuple

from mldiag.model.destinations import DESTINATIONS
from mldiag.model.errors import MLDiagError
from mldiag.model.states import describe_error
from mldiag.publish.destination import Destination, MetricPoint
from mldiag.publish.points import PointFeed
from mldiag.settings import Settings
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Status, decode_if_valid
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles

_CACHE_BYTES = 16 << 20  # small, because this also runs in the agent
_SECONDS_BETWEEN_REQUESTS = 0.03  # keeps a long backlog under a service's rate limit
_MOST_FAILED_CHILDREN = 3  # in one call, since the service is then probably down


def check_publishing(settings: Settings) -> None:
    """Raise SettingError if a destination in ``publish_to`` lacks a setting or a library."""
    for name, destination in zip(settings.publishes_to, Publisher(settings).destinations, strict=True):
        destination.check(name)


class _Progress(NamedTuple):
    """How far one destination has got with the points of one writer."""

    place: str
    feed: PointFeed
    batch: list[MetricPoint]  # not sent yet


class Publisher:
    """Publishes to the destinations in ``publish_to``, and remembers which points each has received."""

    def __init__(self, settings: Settings, is_live: bool = False) -> None:
        classes = [pkgutil.resolve_name(DESTINATIONS[name]) for name in settings.publishes_to]
        self.destinations: list[Destination] = [each(settings) for each in classes]
        for destination in self.destinations:
            destination.is_live = is_live
        # These are by destination, run and writer.
        self._progress: dict[tuple[str, str, str], _Progress] = {}
        self._sent_children: dict[tuple[str, str, str], int] = {}  # the chunk count of each that has ended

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
        for send in (
            to.update,
            functools.partial(self._send_points, to, attempt),
            functools.partial(self._send_children, to),
        ):
            try:  # each by itself, so that a bad trace holds back no points
                problem = send(source, status) or problem
            except Exception as error:
                reason = error if isinstance(error, MLDiagError) else describe_error(error)
                problem = f"{to.title} is not up to date: {reason}"
        return problem

    def _send_children(self, to: Destination, source: RunFiles, parent: Status) -> str | None:
        problem, failures, deleted = None, 0, set(source.edits.values("deleted_child"))
        for child_id in parent.children if to.takes_children(parent) else ():
            key = (to.title, child_id, parent.writer)
            # A script can add to a child that has ended, so each is looked at once more at the task's end.
            if key in self._sent_children and parent.outcome is None:
                continue
            if child_id in deleted:
                continue
            files = RunFiles(source.files, RunLayout.of(child_id))
            child = decode_if_valid(Status, files.files.read_if_exists(files.layout.status(parent.writer)))
            if child is None or self._sent_children.get(key) == child.chunk_count:
                continue
            if not to.is_live:  # `mldiag publish` also carries what users have changed since
                files.statuses()
                files.read_edits()
            if found := self.publish(to, files, child):
                problem, failures = found, failures + 1
                if failures == _MOST_FAILED_CHILDREN:
                    break
            elif child.outcome:
                self._sent_children[key] = child.chunk_count
                self._progress.pop(key, None)
                to.forget(child)
        return problem

    def _send_points(self, to: Destination, attempt: int, source: RunFiles, status: Status) -> str | None:
        key, refusal = (to.title, status.run_id, status.writer), None
        if (place := to.place_of_points(status)) is None:
            return None
        if key not in self._progress or self._progress[key].place != place:
            self._progress[key] = _Progress(place, PointFeed(to.points_per_chunk), [])
        _, feed, batch = self._progress[key]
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
