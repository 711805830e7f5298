"""Vertex AI TensorBoard as a viewer: a click sends what is new of the run, and leads there."""

from __future__ import annotations

import dataclasses
import functools
import threading

from mldiag.console.state import Console
from mldiag.model.errors import StoreError
from mldiag.publish.publisher import Publisher, check_publishing
from mldiag.viewers.located import LocatedRun

_RUNS_REMEMBERED = 200


class VertexViewer:
    def __init__(self, console: Console) -> None:
        self._settings = dataclasses.replace(console.settings, publish_to="vertex_tensorboard")
        self._of_run = functools.lru_cache(_RUNS_REMEMBERED)(
            lambda _: (Publisher(self._settings), threading.Lock())
        )

    def address(self, run: LocatedRun) -> str:
        check_publishing(self._settings)
        publisher, lock = self._of_run(run.id)
        (to,) = publisher.destinations
        with lock:
            for attempt in run.attempts:
                for writer in attempt.writers:
                    if problem := publisher.publish(to, attempt.run.source, writer):
                        raise StoreError(problem)
        return to.url(run.attempts[-1].writers[0])
