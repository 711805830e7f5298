"""Reads the segment files that the job writes. ``mldiag.probe.recording.spool`` describes their frames."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import struct
import sys
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO
from zlib import crc32

from mldiag.model.names import DETECTED, DETECTED_TIMING, HOST_STEP_TIME, NOT_SERIES, TIMING
from mldiag.probe.recording.spool import CHECKSUM, FRAME_HEAD, NOTE, SEGMENT_SUFFIX
from mldiag.store.formats.chunk import Table

_BATCH_BYTES = 8 * 1024 * 1024
_FIXED_FIELDS = 3  # step, time, step time
_STEP_TIME = struct.Struct("<16xd")
_CRC_OF_CHECKED_FRAME = 0x2144DF1C  # CRC-32 of any bytes followed by their own CRC-32

RowLayout = tuple[str, int, tuple[str, ...], str | None]  # group, rank, names, block


@dataclass
class RowBatch:
    """The rows and notes of one read. ``more`` is set if the read stopped at its size limit."""

    tables: list[Table] = field(default_factory=list)
    spans: list[Table] = field(default_factory=list)  # all tables that are not series, such as corrections
    notes: list[dict[str, Any]] = field(default_factory=list)
    torn_tails: int = 0
    more: bool = False


@dataclass
class _Segment:
    """How far one segment file has been read, and what its notes have declared."""

    offset: int = 0
    rank: int = 0
    pid: int = 0
    block: str | None = None
    layouts: dict[int, RowLayout] = field(default_factory=dict)
    has_timed_steps: bool = False
    finished: bool = False


class RowReader:
    """Reads each frame of a spool's segments once. ``cursor`` is where an earlier reader stopped."""

    def __init__(self, folder: Path, cursor: dict[str, int]) -> None:
        self._folder, self._resume = folder, dict(cursor)
        self._segments: dict[str, _Segment] = {}

    @property
    def cursor(self) -> dict[str, int]:
        return {**self._resume, **{name: segment.offset for name, segment in self._segments.items()}}

    def read(self) -> RowBatch:
        batch, budget = RowBatch(), _BATCH_BYTES
        rows: dict[RowLayout, list[bytes]] = {}
        for path in sorted(self._folder.glob(f"*{SEGMENT_SUFFIX}")):
            if budget <= 0:
                batch.more = True
                break
            segment = self._segments.setdefault(path.name, _Segment())
            if not segment.finished:
                with contextlib.suppress(OSError), path.open("rb") as file:
                    budget -= self._read_segment(file, segment, self._resume.pop(path.name, 0), rows, batch)
        for layout, found in rows.items():
            (batch.spans if layout[0] in NOT_SERIES else batch.tables).extend(_tables(layout, found))
        return batch

    def remove_finished(self) -> None:
        """Deletes the segments that are fully read. Call it once their rows are safely in chunks."""
        for name in [name for name, segment in self._segments.items() if segment.finished]:
            (self._folder / name).unlink(missing_ok=True)
            del self._segments[name]

    def _read_segment(
        self,
        file: BinaryIO,
        segment: _Segment,
        resume: int,
        rows: dict[RowLayout, list[bytes]],
        batch: RowBatch,
    ) -> int:
        unmapped = _is_unlocked(file)  # checked first, so that the read below gets everything
        if resume:
            _parse(file.read(resume), segment, {}, [])  # for its layouts
            segment.offset = resume
        if not unmapped and not any(os.pread(file.fileno(), FRAME_HEAD.size, segment.offset)):
            return 0
        file.seek(segment.offset)
        data = file.read()
        own: dict[RowLayout, list[bytes]] = {}
        used = _parse(data, segment, own, batch.notes)
        for layout, found in own.items():
            rows.setdefault(layout, []).extend(found)
            if not (segment.block or segment.has_timed_steps) and _STEP_TIME.unpack_from(found[-1])[0] >= 0:
                segment.has_timed_steps = True
                batch.notes.append({"kind": "trainer", "rank": segment.rank, "pid": segment.pid})
        segment.offset += used
        if unmapped:
            segment.finished = True
            batch.torn_tails += data.count(0, used) != len(data) - used
        return used


def has_live_writers(folder: Path) -> bool:
    """Tells whether any process still records to this folder, which it shows by holding a lock."""
    for path in folder.glob(f"*{SEGMENT_SUFFIX}"):
        with contextlib.suppress(OSError), path.open("rb") as file:
            if not _is_unlocked(file):
                return True
    return False


def _is_unlocked(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _parse(
    data: bytes, segment: _Segment, rows: dict[RowLayout, list[bytes]], notes: list[dict[str, Any]]
) -> int:
    """Parses frames up to the first incomplete one, and returns how many bytes it used."""
    at, end, head = 0, len(data) - FRAME_HEAD.size, FRAME_HEAD.unpack_from
    targets: dict[int, list[bytes]] = {}
    while at <= end:
        size, layout = head(data, at)
        frame = data[at : at + size]
        if size < FRAME_HEAD.size + CHECKSUM.size or crc32(frame) != _CRC_OF_CHECKED_FRAME:
            break
        at += size
        payload = frame[FRAME_HEAD.size : -CHECKSUM.size]
        if layout in targets:
            targets[layout].append(payload)
        elif layout != NOTE:
            targets[layout] = rows.setdefault(segment.layouts[layout], [])
            targets[layout].append(payload)
        elif (note := json.loads(payload))["kind"] == "segment":
            segment.rank, segment.pid, segment.block = note["rank"], note["pid"], note.get("block")
            if segment.block:
                notes.append({**note, "kind": "block_rank"})
        elif note["kind"] == "layout":
            segment.layouts[note["id"]] = (note["group"], segment.rank, tuple(note["names"]), segment.block)
        else:
            notes.append({"rank": segment.rank, "block": segment.block, **note})
    return at


def _tables(layout: RowLayout, rows: list[bytes]) -> list[Table]:
    group, rank, names, block = layout
    width, raw = _FIXED_FIELDS + len(names), b"".join(rows)
    whole, real = array("q", raw), array("d", raw)
    if sys.byteorder == "big":
        whole.byteswap()
        real.byteswap()
    steps, times, step_times = whole[0::width], real[1::width], real[2::width]
    columns = {name: real[at::width] for at, name in enumerate(names, _FIXED_FIELDS)}
    tables = [Table(group, rank, steps, times, columns, block)] if names else []
    timed = [seconds >= 0 for seconds in step_times]
    if any(timed):
        steps = array("q", itertools.compress(steps, timed))
        times, step_times = (array("d", itertools.compress(column, timed)) for column in (times, step_times))
        # A time that shares a row with values was inferred from their steps.
        timing = DETECTED_TIMING if group == DETECTED or names else TIMING
        tables.append(Table(timing, rank, steps, times, {HOST_STEP_TIME: step_times}, block))
    return tables
