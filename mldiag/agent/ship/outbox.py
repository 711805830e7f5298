"""Sealed chunks that the store may not have yet.

Each chunk holds the spool cursor that follows it, so writing one is a single atomic commit, and the
newest is all that a later ``mldiag sync`` needs to go on without losing or doubling a point.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.chunk import Chunk, StoredChunk, encode_chunk

_MAX_IN_MEMORY = 64_000_000
_WAITING, _SETTLED = ".chunk", ".settled"


class Outbox:
    """One thread adds chunks; another reads and settles them. Numbers ``settled`` to ``count`` are here."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_memory: dict[int, bytes] = {}  # when the disk is full: the very failure to report
        self.settled = max((int(path.stem) + 1 for path in folder.glob(f"*{_SETTLED}")), default=0)
        self.count = max([self.settled, *(int(path.stem) + 1 for path in folder.glob(f"*{_WAITING}"))])

    @property
    def durable(self) -> bool:
        return not self._in_memory

    @property
    def has_room(self) -> bool:
        return sum(map(len, list(self._in_memory.values()))) < _MAX_IN_MEMORY

    def cursor(self) -> dict[str, int]:
        if not self.count:
            return {}
        last = self.count - 1
        data = self.read(last) if last >= self.settled else self._path(last, _SETTLED).read_bytes()
        return StoredChunk(data).cursor

    def add(self, chunk: Chunk) -> None:
        self.add_encoded(encode_chunk(chunk))

    def add_encoded(self, data: bytes) -> None:
        try:
            write_bytes(self._path(self.count), data)
        except OSError:
            self._in_memory[self.count] = data
        self.count += 1

    def read(self, number: int) -> bytes:
        return self._in_memory.get(number) or self._path(number).read_bytes()

    def settle(self, count: int) -> None:
        """The store has everything that comes of the chunks below ``count``."""
        with contextlib.suppress(OSError):
            if count - 1 in self._in_memory:
                write_bytes(self._path(count - 1, _SETTLED), self._in_memory[count - 1])
            else:
                self._path(count - 1).rename(self._path(count - 1, _SETTLED))
            for path in self._folder.glob("[0-9]*"):
                if int(path.stem) < count - 1:
                    path.unlink()
        for number in range(self.settled, count):
            self._in_memory.pop(number, None)
        self.settled = count

    def _path(self, number: int, suffix: str = _WAITING) -> Path:
        return self._folder / f"{number:08d}{suffix}"
