"""Encodes positions in a merged log as text.

A cursor holds a position for each stream. A time is not enough, because one host's lines can reach the store
after later lines of another. An entry's id is its position in its own stream, and its time.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Mapping

from mldiag.logs.stream import START, Position, ScanResult
from mldiag.model.errors import SettingError

_PLACE = r"([ome][0-9a-f]{8})\.([0-9a-f]{1,11})\.([0-9a-f]{1,15})"
_POSITION = re.compile(_PLACE)
_ID = re.compile(_PLACE + r"\.([0-9a-f]{1,15})")
_MAX_CURSOR_BYTES = 1_000_000


def entry_id(key: str, found: ScanResult) -> str:
    return f"{key}.{found.start[0]:x}.{found.start[1]:x}.{max(0, int(found.time * 1e6)):x}"


def parse_id(text: str) -> tuple[str, Position, float] | None:
    match = _ID.fullmatch(text)
    return (match[1], (int(match[2], 16), int(match[3], 16)), int(match[4], 16) / 1e6) if match else None


def encode(positions: Mapping[str, Position]) -> str:
    text = " ".join(f"{key}.{at[0]:x}.{at[1]:x}" for key, at in positions.items() if at != START)
    return base64.urlsafe_b64encode(zlib.compress(text.encode())).decode().rstrip("=")


def decode(cursor: str) -> dict[str, Position]:
    """Returns each stream's position. A stream that is missing is at its start. Raises SettingError."""
    try:
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(base64.urlsafe_b64decode(cursor + "=="), _MAX_CURSOR_BYTES).decode()
        matches = [_POSITION.fullmatch(part) for part in text.split()]
        if unpacker.eof and all(matches):
            return {m[1]: (int(m[2], 16), int(m[3], 16)) for m in matches if m}
    except (ValueError, zlib.error):
        pass
    raise SettingError("The cursor is damaged. Give start, end, an entry's id, or a page's before or after.")
