"""Tells which of a job's processes listen for requests, so that a slow one is not taken for absent.

Each locks one byte of a file in the spool, at its process id. The system releases that lock when the process
ends or runs another program, and a fork does not inherit it.
"""

from __future__ import annotations

import os

from mldiag.model.spool_files import LISTENERS_FILE
from mldiag.probe.safety import suppress

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from typing import Iterable

LONGEST_WAIT = 10.0  # seconds, for a listener's answer
_END_OF_IDS = 1 << 22  # on Linux, and other systems have fewer


class Listeners:
    """The listeners of one spool. A process needs only one, since closing the file would release its lock."""

    _of_spool: dict[str, Listeners] = {}  # noqa: RUF012

    @classmethod
    def of(cls, spool: str) -> Listeners:
        return cls._of_spool.setdefault(spool, cls(spool))

    def __init__(self, spool: str) -> None:
        self._path = os.path.join(spool, LISTENERS_FILE)
        self._pid, self._descriptor = 0, -1
        self._file: os.stat_result | None = None
        self._parts: set[object] = set()

    def join(self, part: object) -> None:
        """Counts this process as a listener until each ``part`` of it that has joined has left."""
        if self._pid != os.getpid():  # a fork shares its parent's position in the file
            self.close()
            self._pid, self._parts = os.getpid(), set()
        if not self._parts:
            with suppress(OSError):
                self._at_byte(self._pid, os.F_TLOCK, 1)
        self._parts.add(part)

    def leave(self, part: object) -> None:
        self._parts.discard(part)
        if not self._parts:
            self.close()

    def close(self) -> None:
        if self._is_open():
            with suppress(OSError):
                os.close(self._descriptor)
        self._file = None

    def any_besides(self, pids: Iterable[int]) -> bool:
        """Whether there is a listener other than this process and those with these ids."""
        known = sorted({0, *pids, _END_OF_IDS})
        return any(self._any_within(low + 1, high) for low, high in zip(known, known[1:]))

    def ids(self, first: int = 1, end: int = _END_OF_IDS) -> set[int]:
        """Returns the process ids of the other listeners. It takes some dozens of system calls for each."""
        if not self._any_within(first, end):
            return set()
        middle = (first + end) // 2
        return {first} if middle == first else self.ids(first, middle) | self.ids(middle, end)

    def _any_within(self, first: int, end: int) -> bool:
        try:
            if first < end:
                self._at_byte(first, os.F_TEST, end - first)
        except OSError as error:  # any other means that the spool has gone, or cannot hold locks
            return isinstance(error, (PermissionError, BlockingIOError)) and self._file is not None
        return False

    def _at_byte(self, first: int, command: int, length: int) -> None:
        if not self._is_open():
            self._file = None
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            self._file = os.fstat(self._descriptor)
        os.lseek(self._descriptor, first, os.SEEK_SET)
        os.lockf(self._descriptor, command, length)

    def _is_open(self) -> bool:
        """The job may have closed the file, and have another under its number."""
        with suppress(OSError):
            return self._file is not None and os.path.samestat(self._file, os.fstat(self._descriptor))
        return False
