"""Writes a run's series as TensorBoard event files.

The messages are Event {1: wall_time, 2: step, 3: file_version, 5: summary}, Summary {1: value} and Value {1:
tag, 2: simple_value}, in TFRecord framing.
"""

from __future__ import annotations

import re
import struct
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import google_crc32c

from mldiag.model.identity import path_key
from mldiag.model.names import DETECTED, GROUPS, STEP_PARTS, SUMMARY, SYSTEM, TIMING, USER
from mldiag.store.formats.chunk import StoredChunk
from mldiag.store.formats.protobuf import nested, varint
from mldiag.store.formats.records import Status
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.read.columns import Column
from mldiag.store.read.corrections import rows_of
from mldiag.store.read.follow import Follower, Key, evenly_spaced_rows, keys_of, read_whole_series
from mldiag.store.series import Arrays

HEADER_BYTES, FOOTER_BYTES = 12, 4  # around each event: its length with a checksum, and its own checksum
MAX_ROWS_PER_CHUNK = 1000  # TensorBoard itself keeps 1,000 points of a curve


class EventFiles:
    """Encodes one writer's points as event files, by folder relative to the run's TensorBoard folder.

    Positions are written in place of steps. TensorBoard treats a lower step as a restart, and drops points.
    """

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._follower = Follower(state)

    @property
    def state(self) -> dict[str, Any]:
        """JSON data from which another instance can continue."""
        return self._follower.state

    @property
    def is_outdated(self) -> bool:
        """Whether points that were already encoded have since been corrected or replaced."""
        return bool(self._follower.outdated)

    @staticmethod
    def folders(status: Status) -> list[str]:
        return [_folder(status, Key(group, rank, "")) for group in (USER, DETECTED) for rank in (0, None)]

    def encode_next(self, status: Status, chunks: Sequence[StoredChunk]) -> dict[str, bytes]:
        """Encodes the writer's next chunks, and returns one new file for each folder."""
        for chunk in chunks:
            self._follower.correct(chunk)
        records: dict[str, list[bytes]] = {}
        for chunk in chunks:
            for folder, data in _encoded(status, self._follower.take(chunk, _groups(status))):
                records.setdefault(folder, [_version(status)]).append(data)
        return {folder: b"".join(parts) for folder, parts in records.items()}

    def encode_all(
        self, chunks: WriterChunks, attempt_number: int = 1, goes_on: bool = False
    ) -> Iterator[tuple[str, bytes]]:
        """Encodes all chunks again, and yields each folder's one file in parts.

        Pass ``goes_on`` if ``encode_next`` will be called for later chunks.
        """
        groups = _groups(chunks.status)
        begun, keys = set(), [key for key in keys_of(chunks) if key.group in groups]
        for key, parts in read_whole_series(chunks, keys, attempt_number):
            column = Column(key.name, key.group)
            for part in parts:
                column.append(_thinned(part))
            points = rows_of(column.points, sorted(range(len(column)), key=column.steps.__getitem__))
            if (folder := _folder(chunks.status, key)) not in begun:
                begun.add(folder)
                yield folder, _version(chunks.status)
            yield folder, b"".join(_records([key], [points]))
        follower = Follower()
        if goes_on:
            for _, chunk in chunks:
                follower.correct(chunk)
            for _, chunk in chunks:
                follower.take(chunk, groups)
        follower.outdated.clear()
        self._follower = follower


def folder_in_parent(folder: str, child: Status) -> str:
    """Returns the place of a child run's folder in its parent's. Both start with the attempt's folder."""
    attempt, _, rest = folder.partition("/")
    readable = re.sub(r"[^A-Za-z0-9_.=]+", "-", child.name)[-80:].strip("-.")
    return f"{attempt}/{readable or 'run'}.{child.run_id[:6]}/{rest}".rstrip("/")


def _groups(status: Status) -> list[str]:
    """Returns the groups to encode. The task's run has the script's own event files and the samples."""
    left_out = SUMMARY if status.parent is None else SYSTEM
    return [group for group in GROUPS if group != left_out]


def _folder(status: Status, key: Key) -> str:
    # A folder for each host, because TensorBoard follows only one live file in a folder.
    attempt = path_key(status.attempt)
    folder = attempt if key.rank == 0 else f"{attempt}/host-{path_key(status.host)}"
    # The script may record the same names, which would mix into one curve.
    return folder if key.group in (USER, TIMING, SYSTEM, STEP_PARTS, SUMMARY) else f"{folder}/detected"


def _version(status: Status) -> bytes:
    return framed(struct.pack("<Bd", 0x09, status.started_at) + nested(3, b"brain.Event:2"))


def _encoded(status: Status, series: Mapping[Key, Arrays]) -> Iterator[tuple[str, bytes]]:
    """Yields records by folder. Values that were recorded together share one event."""
    together: dict[tuple[str, bytes, bytes], dict[Key, Arrays]] = {}
    for key, points in series.items():
        points = _thinned(points)
        axes = (_folder(status, key), points.steps.tobytes(), points.times.tobytes())
        together.setdefault(axes, {})[key] = points
    for (folder, _, _), each in together.items():
        yield folder, b"".join(_records(each, list(each.values())))


def _thinned(points: Arrays) -> Arrays:
    count = len(points.steps)
    return (
        points
        if count <= MAX_ROWS_PER_CHUNK
        else rows_of(points, evenly_spaced_rows(count, MAX_ROWS_PER_CHUNK))
    )


def _records(keys: Iterable[Key], series: Sequence[Arrays]) -> Iterator[bytes]:
    """Yields one record for each row of series that have the same steps and times."""
    names = (f"rank {key.rank}/{key.name}" if key.rank else key.name for key in keys)
    tags = [name.encode(errors="backslashreplace") for name in names]
    heads = [nested(1, nested(1, tag) + b"\x15\0\0\0\0")[:-4] for tag in tags]
    summary = struct.Struct("<" + "".join(f"{len(head)}sf" for head in heads))
    opening = b"\x2a" + varint(summary.size)
    fields: list[object] = [part for head in heads for part in (head, 0.0)]
    # Through array, because it turns what float32 cannot hold into infinity where struct raises.
    columns = [array("f", points.values) for points in series]
    for step, time, values in zip(series[0].steps, series[0].times, zip(*columns, strict=True), strict=True):
        fields[1::2] = values
        head = struct.pack("<BdB", 0x09, time, 0x10) + varint(step)
        yield framed(head + opening + summary.pack(*fields))


def framed(event: bytes) -> bytes:
    """Wraps an encoded event in TFRecord framing."""
    length = struct.pack("<Q", len(event))
    return length + masked_crc(length) + event + masked_crc(event)


def unframed(record: bytes) -> bytes:
    """Returns the event in a TFRecord. Raises ValueError if its checksum is wrong."""
    event = record[HEADER_BYTES:-FOOTER_BYTES]
    if masked_crc(event) != record[-FOOTER_BYTES:]:
        raise ValueError("the checksum is wrong")
    return event


def masked_crc(data: bytes) -> bytes:
    """Returns TFRecord's checksum. Its "mask" is a rotation, and has nothing to do with secrets."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
