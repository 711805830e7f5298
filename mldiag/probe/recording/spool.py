"""The writing side of the spool: checksummed frames in preallocated, memory-mapped segments.

A frame is ``size u32, layout u32, payload, crc32 u32``. Layout 0 is a JSON note. Any other is a row,
``step i64, time f64, step time f64, values f64...``, whose names an earlier note in the same segment gave.

There is no lock to deadlock on. One ``mmap.write`` appends a whole frame under the GIL, so threads and
signal handlers cannot interleave, and the kernel keeps the pages when the process is killed. A segment
is flocked for as long as it is mapped, which tells the agent when nobody can add to it any more.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import itertools
import json
import mmap
import os
import struct
import time
from _thread import get_ident
from typing import Any, Callable, Mapping, Sequence
from zlib import crc32

from mldiag.model.names import USER
from mldiag.model.spool_files import SECRETS_PIPE
from mldiag.probe.process import current_rank_info
from mldiag.probe.safety import raised_by_signal_handler, say, signals_deferred
from mldiag.probe.startup.environment_watch import masker
from mldiag.probe.startup.variables import WHOLE_PIPE_WRITE

FORMAT = 2
SPOOL_VARIABLE = "MLDIAG_RUN_SPOOL"
BLOCK_VARIABLE = "MLDIAG_RUN_BLOCK"  # the spool's name, a slash, and the block that started this process
JOB_FILE = "job.json"
ROWS_FOLDER = "rows"
SEGMENT_SUFFIX = ".rows"
NOTE = 0
NO_STEP_TIME = -1.0
FRAME_HEAD = struct.Struct("<II")
CHECKSUM = struct.Struct("<I")
pack_checksum = CHECKSUM.pack

_FIRST_SEGMENT_SIZE = 64 * 1024  # most forked workers write little
_FIRST_BLOCK_SEGMENT_SIZE = 8 * 1024  # a sweep may run a thousand trials between two of the agent's reads
_SEGMENT_SIZE = 1024 * 1024
_RETRY_SECONDS = 2.0

_shared_secrets: set[tuple[str, str]] = set()  # each block would send them again, and fill the pipe


class MappedSegment:
    """One memory-mapped file of the spool. ``packers`` holds a function for each layout of row in it."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self.write = write  # raises ValueError, and writes nothing, when the frame does not fit
        self.packers: dict[tuple[Any, ...], Callable[..., bytes]] = {}
        self._layouts = itertools.count(NOTE + 1)

    def row(self, group: str, names: tuple[str, ...], fields: Sequence[float]) -> None:
        key = names if group == USER else ((group,), names)
        if key not in self.packers:
            layout, body = next(self._layouts), struct.Struct(f"<IIqdd{len(names)}d")
            shown = [masker.known(name) for name in names]
            self.note({"kind": "layout", "id": layout, "group": group, "names": shown})
            self.packers[key] = functools.partial(body.pack, body.size + CHECKSUM.size, layout)
        self._frame(self.packers[key](*fields))

    def note(self, note: dict[str, Any]) -> None:
        payload = json.dumps(note).encode()
        self._frame(FRAME_HEAD.pack(FRAME_HEAD.size + len(payload) + CHECKSUM.size, NOTE) + payload)

    def _frame(self, body: bytes) -> None:
        self.write(body + pack_checksum(crc32(body)))


def _no_room(_frame: bytes) -> None:
    raise ValueError("no segment is open")


def inherited_block(spool: str, variables: Mapping[str, str]) -> str | None:
    """Returns the id of the experiment block that started this process, if it is one of this run's."""
    name, _, block = variables.get(BLOCK_VARIABLE, "").partition("/")
    return block if name == os.path.basename(spool) else None


class SpoolWriter:
    """Appends one recorder's rows and notes, and opens segments as needed. Each holds one block's rows."""

    def __init__(self, spool: str, rank: Callable[[], int], block: str | None = None) -> None:
        self.segment = MappedSegment(_no_room)
        self._folder, self._rank = os.path.join(spool, ROWS_FOLDER), rank
        self._segment_source: dict[str, Any] | None = None
        self._retry_at = 0.0
        self._begin(block)

    def _begin(self, block: str | None) -> None:
        self.block = block
        # The agent reads segments in the order of their names, and so learns of blocks as they began.
        self._name = f"{time.time_ns() // 1000:014x}{os.urandom(4).hex()}"
        self._numbers = itertools.count()

    def switch_to(self, block: str | None) -> None:
        if block != self.block:
            self._begin(block)
            self.close()

    def update_rank(self) -> None:
        """Closes the segment if the rank has changed, as it may when the process joins a group."""
        if self._segment_source is not None and self._segment_source != self._source():
            self.close()

    def _source(self) -> dict[str, Any]:
        if self.block is None:
            return {"rank": self._rank()}
        place = current_rank_info()  # for the agent to tell the ranks of one experiment from parallel trials
        group = None if place.world == 1 else f"{place.world}:{os.environ.get('MASTER_PORT', '')}"
        return {"rank": self._rank(), "block": self.block, "group": group, "certainty": place.certainty}

    def row(self, group: str, names: tuple[str, ...], fields: Sequence[float]) -> None:
        if not self.segment.packers:
            self.update_rank()
        self._append(lambda segment: segment.row(group, names, fields))

    def note(self, note: dict[str, Any]) -> None:
        self._append(lambda segment: segment.note(note))

    def continue_in_child(self) -> None:
        self.close()
        self._begin(self.block)
        self._retry_at = 0.0

    def close(self) -> None:
        self.segment, self._segment_source = MappedSegment(_no_room), None

    def _append(self, write: Callable[[MappedSegment], None]) -> None:
        segment, least_size = self.segment, 0
        while True:
            try:
                return write(segment)
            except ValueError as error:
                if raised_by_signal_handler(error):
                    raise
            if time.monotonic() < self._retry_at:
                return None
            try:
                # Threads that race here each make a segment; the spare one is released once unused.
                with signals_deferred():
                    self.segment = segment = self._new_segment(least_size)
            except OSError as error:
                if raised_by_signal_handler(error):
                    raise
                return self._pause_writing(error)
            least_size = 2 * least_size or _SEGMENT_SIZE

    def _pause_writing(self, error: OSError) -> None:
        first_time, self._retry_at = not self._retry_at, time.monotonic() + _RETRY_SECONDS
        # A missing spool means that the run has ended and this process outlived it.
        if first_time and not isinstance(error, FileNotFoundError):
            say(f"warning: metrics are dropped while {self._folder} cannot be written: {error.strerror}")

    def _new_segment(self, least_size: int) -> MappedSegment:
        number = next(self._numbers)
        small = [_FIRST_BLOCK_SEGMENT_SIZE] * (self.block is not None) + [_FIRST_SEGMENT_SIZE]
        size = max(least_size, small[number] if number < len(small) else _SEGMENT_SIZE)
        path = os.path.join(self._folder, f"{self._name}-{number:06d}")
        try:
            with open(path, "x+b") as file:
                # Real zeros, not a hole: on a full disk, touching an unbacked page would raise SIGBUS.
                file.write(bytes(size))
                file.flush()
                with contextlib.suppress(OSError):  # without locks, segments stay until the run ends
                    fcntl.flock(file, fcntl.LOCK_EX)
                segment = MappedSegment(mmap.mmap(file.fileno(), size).write)
            self._segment_source = source = self._source()
            segment.note({"kind": "segment", "format": FORMAT, "pid": os.getpid(), **source})
            os.rename(path, path + SEGMENT_SUFFIX)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(path)
            raise
        return segment


def write_json(path: str, content: object) -> None:
    """Replaces a file of the spool in one move, so that another process never reads half of it."""
    draft = os.path.join(os.path.dirname(path), f".{os.getpid()}.{get_ident()}.draft")
    with open(draft, "w") as file:
        json.dump(content, file)
    os.rename(draft, path)


def share_secrets(spool: str, secrets: Sequence[str]) -> None:
    """Sends the agent values to mask, through a named pipe, so that they never touch the disk."""
    with contextlib.suppress(OSError):
        pipe = os.open(os.path.join(spool, SECRETS_PIPE), os.O_RDWR | os.O_NONBLOCK)
        try:
            for secret in secrets:
                line = json.dumps({"secrets": [secret]}).encode() + b"\n"
                if len(line) <= WHOLE_PIPE_WRITE and (spool, secret) not in _shared_secrets:
                    os.write(pipe, line)
                    _shared_secrets.add((spool, secret))
        finally:
            os.close(pipe)
