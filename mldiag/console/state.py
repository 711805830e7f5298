"""What one console shares between its requests."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from mldiag.console.auth.principals import Admission
from mldiag.console.single_flight import SingleFlight
from mldiag.settings import ConsoleSettings, Settings

Part = TypeVar("Part")


class Console:
    def __init__(
        self, settings: Settings, options: ConsoleSettings, admit: Admission, embedded: bool
    ) -> None:
        self.settings, self.options, self.admit = settings, options, admit
        self.embedded = embedded  # on an orchestrator's own origin
        self.patience = SingleFlight()
        self._parts: dict[Callable[[Console], Any], Any] = {}
        self._lock = threading.RLock()

    def part(self, make: Callable[[Console], Part]) -> Part:
        """Made at its first use, so that an unused console costs nothing. ``make`` must be quick."""
        with self._lock:
            if make not in self._parts:
                self._parts[make] = make(self)
            return cast(Part, self._parts[make])

    async def close(self) -> None:
        for part in reversed(list(self._parts.values())):
            if hasattr(part, "close") and inspect.isawaitable(closing := part.close()):
                await closing
