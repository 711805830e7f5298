"""Slow work behind a request: a store may hang, and a trace may take minutes to arrive."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mldiag.console.rendering import Notice

Result = TypeVar("Result")

_KEPT_SECONDS = 30.0


@dataclass
class _Work:
    outcome: Future[Any] = field(default_factory=Future)
    ended_at: float = float("inf")

    def do(self, work: Callable[[], object]) -> None:
        try:
            self.outcome.set_result(work())
        except Exception as error:
            self.outcome.set_exception(error)
        self.ended_at = time.monotonic()


class SingleFlight:
    """Requests with the same key share one thread. For use on the event loop only."""

    def __init__(self, seconds: float = 20.0) -> None:
        self._seconds = seconds  # well below the minute after which reverse proxies give up
        self._pending: dict[Hashable, _Work] = {}

    async def wait(self, key: Hashable, doing: str, work: Callable[[], Result]) -> Result:
        """Raises a Notice if it takes long. The work goes on, and the notice's refresh collects it."""
        oldest = time.monotonic() - _KEPT_SECONDS
        self._pending = {key: each for key, each in self._pending.items() if each.ended_at > oldest}
        if key not in self._pending:
            self._pending[key] = _Work()
            # Not an executor's thread, which a hung store would keep the process from ending with.
            threading.Thread(target=self._pending[key].do, args=(work,), daemon=True).start()
        pending = self._pending[key]
        outcome = asyncio.wrap_future(pending.outcome)
        outcome.add_done_callback(lambda done: done.exception())  # or asyncio logs it as never seen
        await asyncio.wait([outcome], timeout=self._seconds)
        if not outcome.done():
            text = "This is taking a while. The page goes on by itself when it is done."
            raise Notice(doing, text, status=503, refresh=1)
        if self._pending.get(key) is pending:
            del self._pending[key]
        result: Result = outcome.result()
        return result
