"""A cache with a budget in bytes."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")

_ENTRY_BYTES = 300


class SizedCache(Generic[Value]):
    """A thread-safe cache that evicts the least recently used. The newest entry stays, however large."""

    def __init__(self, budget: int) -> None:
        self.budget, self.nbytes = budget, 0
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Value, nbytes: int) -> None:
        with self._lock:
            if key in self._entries:
                self.nbytes -= self._entries.pop(key)[1]
            self._entries[key] = (value, nbytes + _ENTRY_BYTES)
            self.nbytes += nbytes + _ENTRY_BYTES
            while self.nbytes > self.budget and len(self._entries) > 1:
                self.nbytes -= self._entries.popitem(last=False)[1][1]
