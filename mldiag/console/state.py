"""The state that one console shares among its requests."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from cachetools import LRUCache, cached

from mldiag.console.auth.principals import Authenticator, Principal
from mldiag.console.single_flight import SingleFlight
from mldiag.logs import LogMetrics
from mldiag.model.identity import Pipeline
from mldiag.model.orchestrated import OrchestratedTask
from mldiag.settings import ConsoleSettings, Settings
from mldiag.store.read.chunks import ChunkCache
from mldiag.viewers.located import LocatedRun

Service = TypeVar("Service")
RunCheck = Callable[[Principal, LocatedRun, int | None], LocatedRun]
Memoizer = Callable[[Hashable, Callable[[], Any]], Any]  # takes a key, and how to compute its value


class Console:
    """A console's settings and authenticator, and the services that it creates on demand."""

    def __init__(
        self, settings: Settings, options: ConsoleSettings, authenticate: Authenticator, embedded: bool
    ) -> None:
        self.settings, self.options, self.authenticate = settings, options, authenticate
        self.embedded = embedded  # on an orchestrator's own origin
        # Returns a pipeline run's task instances. It blocks. The orchestrator that hosts the console sets it.
        self.orchestrated_tasks: Callable[[Pipeline, str], list[OrchestratedTask]] = lambda *_: []
        # Returns a run with what the orchestrator knows of its attempts, or raises a Notice that says why it
        # lacks the given try. It blocks, and is set in the same way.
        self.check_with_orchestrator: RunCheck = lambda principal, run, try_number: run
        self.single_flight = SingleFlight()
        self._services: dict[Callable[[Console], Any], Any] = {}
        self._lock = threading.RLock()

    def service(self, factory: Callable[[Console], Service]) -> Service:
        """Returns the one result of ``factory``, which is called at first use and must be quick."""
        with self._lock:
            if factory not in self._services:
                self._services[factory] = factory(self)
            return cast(Service, self._services[factory])

    async def close(self) -> None:
        for service in reversed(list(self._services.values())):
            if hasattr(service, "close") and inspect.isawaitable(closing := service.close()):
                await closing


def result_cache(maxsize: int, sizeof: Callable[[Any], float] | None = None) -> Callable[[Console], Memoizer]:
    """Declares an LRU cache for ``RequestContext.cached``. A result larger than ``maxsize`` is not kept."""
    return lambda _: cached(LRUCache(maxsize, sizeof), lambda key, _: key, threading.Lock())(lambda _, f: f())


def chunk_cache_of(_: Console) -> ChunkCache:
    """Creates the chunk cache that charts, logs and exports share."""
    return ChunkCache()


def log_metrics_of(console: Console) -> LogMetrics:
    return LogMetrics(console.settings.store, console.service(chunk_cache_of))
