"""Encodes and reads packs. A pack holds consecutive chunks of one writer, unchanged, in one file.

A pack is written before its chunks' own files are deleted, so a reader that misses a chunk finds it there.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
import threading
import zlib
from collections.abc import Sequence

from mldiag.model.errors import StoreError
from mldiag.store.backends.files import Files
from mldiag.store.formats.chunk import StoredChunk
from mldiag.store.formats.layout import CHUNKS_IN_A_PACK, RunLayout
from mldiag.store.formats.records import FORMAT, NewerFormatError

LARGEST_PACKED = 128 * 1024  # a larger chunk is worth a request of its own
_MAGIC = b"MLDP"
_HEAD = struct.Struct(f"<4sH{CHUNKS_IN_A_PACK}I")  # magic, format, each chunk's size or 0
_CHECKSUM = struct.Struct("<I")
_PACKS_KEPT = 2  # for each writer, because a batch of parallel reads can span two


def encode_pack(chunks: Sequence[bytes]) -> bytes:
    """Joins encoded chunks into a pack. An empty item marks a chunk that keeps its own file."""
    head = _HEAD.pack(_MAGIC, FORMAT, *map(len, chunks), *[0] * (CHUNKS_IN_A_PACK - len(chunks)))
    return b"".join([head, _CHECKSUM.pack(zlib.crc32(head)), *chunks])


def decode_pack(data: bytes) -> list[bytes]:
    """Splits a pack into chunks, which have their own checksums. Raises StoreError for a bad header."""
    start = _HEAD.size + _CHECKSUM.size
    if len(data) < start or not data.startswith(_MAGIC):
        raise StoreError("Its pack is cut off, or is not a pack.")
    _, version, *sizes = _HEAD.unpack_from(data)
    if version > FORMAT:
        raise NewerFormatError(version)
    if (zlib.crc32(data[: _HEAD.size]),) != _CHECKSUM.unpack_from(data, _HEAD.size):
        raise StoreError("Its pack is damaged.")
    return [data[first:end] for first, end in itertools.pairwise(itertools.accumulate(sizes, initial=start))]


def open_chunk(data: bytes) -> StoredChunk:
    """Opens what ``ChunkFiles.read`` returned, which may be a damaged pack. Raises StoreError."""
    if data.startswith(_MAGIC):
        decode_pack(data)
    return StoredChunk(data)


class ChunkFiles:
    """Fetches the bytes of one run's chunks, whether they are packed or not. It is thread-safe."""

    def __init__(self, files: Files, layout: RunLayout) -> None:
        self.files, self.layout = files, layout
        self._packs: dict[str, dict[str, list[bytes]]] = {}
        self._lock = threading.Lock()

    def read(self, writer: str, number: int, is_known: bool = True) -> bytes:
        """Returns a chunk's bytes. Raises FileNotFoundError or StoreError.

        With ``is_known=False`` no pack is fetched, so that checking for a new chunk takes one request.
        """
        path, place = self.layout.pack(writer, number), number % CHUNKS_IN_A_PACK
        if (pack := self._packs.get(writer, {}).get(path)) and pack[place]:
            return pack[place]
        try:
            return self.files.read(self.layout.chunk(writer, number))
        except FileNotFoundError:
            if is_known and (data := self._pack(writer, path, place)):
                return data
            raise

    def _pack(self, writer: str, path: str, place: int) -> bytes:
        with self._lock:
            kept = self._packs.get(writer, {})
            if path not in kept or not kept[path][place]:
                data = self.files.read(path)
                pack = [data] * CHUNKS_IN_A_PACK  # then each of its chunks is reported as damaged
                with contextlib.suppress(StoreError):
                    pack = decode_pack(data)
                kept = self._packs[writer] = dict([*kept.items(), (path, pack)][-_PACKS_KEPT:])
            return kept[path][place]
