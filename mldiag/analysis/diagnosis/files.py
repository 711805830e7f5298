"""Reads a log file as chunks of UTF-8, whatever its compression and encoding."""

from __future__ import annotations

import codecs
import importlib
import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from mldiag.model.errors import SettingError
from mldiag.text import unicode_encoding

_CHUNK_BYTES = 1 << 18
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\x00": "lzma"}
_UNSUPPORTED = {b"\x28\xb5\x2f\xfd": "zstd -dc", b"PK\x03\x04": "unzip -p"}


def pieces_of(file: IO[bytes], warn: Callable[[str], None]) -> Iterator[bytes]:
    """Yield a log's content as UTF-8. A damaged archive is read up to the damage, with a warning."""
    chunks = _decompressed(file, warn)
    first = b""
    for chunk in chunks:
        first += chunk
        if len(first) >= 4:
            break
    texts = codecs.iterdecode(itertools.chain([first], chunks), unicode_encoding(first), errors="replace")
    yield from (text.encode() for text in texts)


def _decompressed(file: IO[bytes], warn: Callable[[str], None]) -> Iterator[bytes]:
    start = file.read(6)
    for magic, command in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise SettingError(f"Unpack this log first: {command} FILE | mldiag diagnose --log -")
    compressor = next((name for magic, name in _COMPRESSORS.items() if start.startswith(magic)), None)
    if compressor is None:
        yield start
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
        return
    module = importlib.import_module(compressor)
    decompressed = module.open(io.BufferedReader(_PrefixedStream(start, file), _CHUNK_BYTES))
    try:
        yield from iter(lambda: decompressed.read1(_CHUNK_BYTES), b"")
    except (EOFError, OSError, zlib.error, getattr(module, "LZMAError", EOFError)) as error:
        warn(f"the log is cut off or damaged, and is read up to there ({error})")


class _PrefixedStream(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot be rewound."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = start, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._start = self._start or self._rest.read(len(buffer)), b""
        buffer[: len(data)] = data
        return len(data)
