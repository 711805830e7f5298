"""Holds the job's output, in bounded memory, until the agent has time to mask and store it."""

from __future__ import annotations

import collections
from typing import NamedTuple

_SAME_MOMENT = 0.05
_LARGEST_PIECE = 64_000


class LogPosition(NamedTuple):
    """Where, when and on which stream a piece of output was written."""

    offset: int  # how many bytes the job had printed before, on all streams
    time: float
    stream: str


class LogPiece(NamedTuple):
    """Some whole lines, as the job wrote them."""

    place: LogPosition
    data: bytes | bytearray

    @property
    def end(self) -> int:
        return self.place.offset + len(self.data)


def append(pieces: collections.deque[LogPiece], piece: LogPiece) -> None:
    """Adds a piece, joining it to the last one if it continues that at about the same time."""
    last, place = pieces[-1] if pieces else None, piece.place
    if (
        last
        and isinstance(last.data, bytearray)
        and (last.end, last.place.stream) == (place.offset, place.stream)
        and place.time - last.place.time < _SAME_MOMENT
        and len(last.data) < _LARGEST_PIECE
    ):
        last.data.extend(piece.data)
    else:
        pieces.append(LogPiece(place, bytearray(piece.data)))


class LogBacklog:
    """A queue of output that drops from the middle when full, because the log keeps both ends."""

    def __init__(self) -> None:
        self._oldest: collections.deque[LogPiece] = collections.deque()
        self._newest: collections.deque[LogPiece] = collections.deque()
        self._oldest_bytes = self._newest_bytes = 0

    def __len__(self) -> int:
        return len(self._oldest) + len(self._newest)

    @property
    def size(self) -> int:
        return self._oldest_bytes + self._newest_bytes

    def add(self, piece: LogPiece) -> None:
        append(self._newest, piece)
        self._newest_bytes += len(piece.data)

    def trim(self, oldest_bytes: int, newest_bytes: int) -> None:
        while self._oldest and self._oldest_bytes - len(self._oldest[-1].data) >= oldest_bytes:
            self._oldest_bytes -= len(self._oldest.pop().data)
        while self._newest_bytes > newest_bytes and len(self._newest) > 1:
            piece = self._newest.popleft()
            self._newest_bytes -= len(piece.data)
            if self._oldest_bytes < oldest_bytes:
                self._oldest.append(piece)
                self._oldest_bytes += len(piece.data)

    def pop(self) -> LogPiece | None:
        if self._oldest:
            self._oldest_bytes -= len(self._oldest[0].data)
            return self._oldest.popleft()
        if self._newest:
            self._newest_bytes -= len(self._newest[0].data)
            return self._newest.popleft()
        return None
