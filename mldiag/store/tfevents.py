"""Chunks as TensorBoard event files.

Encoded here because the core goes into training images, where protobuf's version is the job's choice.
The messages are Event {1: wall_time, 2: step, 3: file_version, 5: summary}, Summary {1: value} and
Value {1: tag, 2: simple_value}, in TFRecord framing.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator, Sequence

import google_crc32c

from mldiag.model.identity import path_key
from mldiag.model.names import DETECTED, DETECTED_TIMING, SUMMARY
from mldiag.store.chunk import StoredChunk, Table
from mldiag.store.layout import event_file
from mldiag.store.records import Status

MAX_ROWS_PER_CHUNK = 1000  # TensorBoard itself keeps 1,000 points of a curve


class EventFiles:
    """Gathers one writer's consecutive chunks. Paths are relative to the run's TensorBoard folder."""

    def __init__(self, status: Status, first_chunk: int) -> None:
        self._attempt, self._host = path_key(status.attempt), path_key(status.host)
        self._started_at = status.started_at
        self._name = event_file(status.writer, status.started_at, first_chunk)
        self._records: dict[str, list[bytes]] = {}

    def add(self, chunk: StoredChunk) -> None:
        events: dict[str, list[tuple[int, float, bytes]]] = {}
        for table in chunk.tables():
            if table.group != SUMMARY:  # the event files that those come from are copied as they are
                events.setdefault(self._folder(table), []).extend(_events(table))
        for folder, rows in events.items():
            # It takes a step that goes back for a restart, and drops what came after it.
            rows.sort(key=lambda row: row[:2])
            self._records.setdefault(folder, []).extend(_record(event) for _, _, event in rows)

    def _folder(self, table: Table) -> str:
        # A folder for each host, because TensorBoard follows only one live file in a folder.
        folder = self._attempt if table.rank == 0 else f"{self._attempt}/host-{self._host}"
        # The script may record the same names, which would mix into one curve.
        return f"{folder}/detected" if table.group in (DETECTED, DETECTED_TIMING) else folder

    def files(self) -> dict[str, bytes]:
        version = _record(struct.pack("<Bd", 0x09, self._started_at) + _field(3, b"brain.Event:2"))
        return {
            f"{folder}/{self._name}": b"".join([version, *rows]) for folder, rows in self._records.items()
        }


def _events(table: Table) -> Iterator[tuple[int, float, bytes]]:
    prefix = f"rank {table.rank}/" if table.rank else ""
    tags = [(prefix + name).encode(errors="backslashreplace") for name in table.columns]
    heads = [_field(1, _field(1, tag) + b"\x15\0\0\0\0")[:-4] for tag in tags]
    summary = struct.Struct("<" + "".join(f"{len(head)}sf" for head in heads))
    opening = b"\x2a" + _varint(summary.size)
    fields: list[object] = [part for head in heads for part in (head, 0.0)]
    rows = _thinned(len(table.steps))
    # Through array, because it turns what float32 cannot hold into infinity where struct raises.
    columns = [array("f", [column[row] for row in rows]) for column in table.columns.values()]
    for row, values in zip(rows, zip(*columns, strict=True), strict=True):
        fields[1::2] = values
        step, time = table.steps[row], table.times[row]
        head = struct.pack("<BdB", 0x09, time, 0x10) + _varint(step & (2**64 - 1))
        yield step, time, head + opening + summary.pack(*fields)


def _thinned(count: int) -> Sequence[int]:
    if count <= MAX_ROWS_PER_CHUNK:
        return range(count)
    return [row * (count - 1) // (MAX_ROWS_PER_CHUNK - 1) for row in range(MAX_ROWS_PER_CHUNK)]


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + masked_crc(length) + event + masked_crc(event)


def masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
