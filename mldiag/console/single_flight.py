"""Runs a request's blocking work on a thread. A store may hang, and a trace may take minutes to arrive."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from cachetools import TTLCache

from mldiag.console.rendering import Notice

Result = TypeVar("Result")

_SECONDS_TO_COLLECT = 30.0


class SingleFlight:
    """Lets requests with the same key share one thread and its result."""

    def __init__(self, seconds: float = 20.0) -> None:
        self._seconds = seconds  # well below the minute after which reverse proxies give up
        self._running: dict[Hashable, Future[Any]] = {}
        self._uncollected: TTLCache[Hashable, Future[Any]] = TTLCache(math.inf, _SECONDS_TO_COLLECT)
        self._lock = threading.Lock()

    async def wait(self, key: Hashable, activity: str, work: Callable[[], Result]) -> Result:
        """Returns the result of ``work``, or raises a 503 Notice titled ``activity`` if it takes too long.

        The work then continues, and a later request with the same key collects the result.
        """
        with self._lock:
            if (future := self._running.get(key) or self._uncollected.get(key)) is None:
                future = self._running[key] = Future()
                # A daemon, since an executor's thread in a hung store would keep the process from exiting.
                threading.Thread(target=self._run, args=(key, work, future), daemon=True).start()
        outcome = asyncio.wrap_future(future)
        outcome.add_done_callback(lambda done: done.exception())  # or asyncio logs it as never retrieved
        await asyncio.wait([outcome], timeout=self._seconds)
        if not outcome.done():
            text = "This is taking a while. The page will continue automatically when it is done."
            raise Notice(activity, text, status=503, refresh=1)
        with self._lock:
            if self._uncollected.get(key) is future:
                self._uncollected.pop(key, None)
        return cast(Result, outcome.result())

    def _run(self, key: Hashable, work: Callable[[], object], future: Future[Any]) -> None:
        try:
            result, error = work(), None
        except Exception as raised:
            result, error = None, raised
        with self._lock:
            self._uncollected[key] = self._running.pop(key)
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)
