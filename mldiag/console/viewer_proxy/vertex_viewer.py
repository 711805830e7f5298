"""Opens runs in Vertex AI TensorBoard, in place of a local viewer."""

from __future__ import annotations

import dataclasses
import functools
import threading

from mldiag.console.state import Console
from mldiag.model.errors import StoreError
from mldiag.publish.publisher import Publisher, check_publishing
from mldiag.viewers.located import LocatedRun

_CACHED_RUNS = 200


class VertexViewer:
    """Publishes runs on request, with one publisher per run so that a second click sends only new data."""

    def __init__(self, console: Console) -> None:
        self._settings = dataclasses.replace(console.settings, publish_to="vertex_tensorboard")
        self._publisher_of = functools.lru_cache(_CACHED_RUNS)(
            lambda _: (Publisher(self._settings), threading.Lock())
        )

    def address(self, run: LocatedRun) -> str:
        """Send what is new of the run, and return the address of its experiment."""
        check_publishing(self._settings)
        publisher, lock = self._publisher_of(run.id)
        (to,) = publisher.destinations
        with lock:
            for attempt in run.attempts:
                for writer in attempt.writers:
                    if problem := publisher.publish(to, attempt.run.source, writer):
                        raise StoreError(problem)
        return to.url(run.attempts[-1].writers[0])
