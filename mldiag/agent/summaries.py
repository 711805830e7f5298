"""Copies the TensorBoard event files that a script writes by itself, a piece at a time as they grow."""

from __future__ import annotations

import contextlib
import json
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from mldiag.model.identity import path_key
from mldiag.store.files import write_bytes
from mldiag.store.layout import RUNS

_RECORD_HEAD = struct.Struct("<Q4x")  # the payload's size, and that number's checksum
_RECORD_CHECKSUM = 4
_PIECE_BYTES = 8_000_000
_MAX_DEPTH = 6
_CLOCK_SLACK = 0.05  # file times come from a coarser clock


class SummaryCopier:
    """``pieces`` counts, for each folder, what has been handed over. It survives in ``progress``."""

    def __init__(self, progress: Path, store: str) -> None:
        self._progress, self._store = progress, store
        self._offsets: dict[str, int] = {}
        self.pieces: dict[str, int] = {}
        with contextlib.suppress(OSError):
            self._offsets, self.pieces = json.loads(progress.read_bytes())

    def copy(self, root: Path, since: float, write: Callable[[str, int, bytes], None]) -> None:
        """Calls ``write(folder, number, piece)``. Files older than ``since`` are an earlier job's."""
        for path in _event_files(root, self._store):
            folder = "".join(f"{path_key(part)}/" for part in path.parent.relative_to(root).parts)
            while piece := _next_piece(path, self._offsets.get(str(path), 0), since):
                number = self.pieces.get(folder, 0)
                write(folder, number, piece)
                self.pieces[folder] = number + 1
                self._offsets[str(path)] = self._offsets.get(str(path), 0) + len(piece)
                with contextlib.suppress(OSError):
                    write_bytes(self._progress, json.dumps([self._offsets, self.pieces]).encode())


def _event_files(root: Path, store: str) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        too_deep = len(Path(folder).relative_to(root).parts) >= _MAX_DEPTH
        # A store below the root holds our own copies, which would be copied again without end.
        subfolders[:] = (
            [] if too_deep else [s for s in subfolders if os.path.join(folder, s) != f"{store}/{RUNS}"]
        )
        yield from (Path(folder, name) for name in sorted(names) if ".tfevents." in name)


def _next_piece(path: Path, offset: int, since: float) -> bytes:
    """Whole records only: the script may be in the middle of one."""
    try:
        facts = path.stat()
        if facts.st_mtime < since - _CLOCK_SLACK or facts.st_size <= offset:
            return b""
        with path.open("rb") as file:
            end = offset
            while end - offset < _PIECE_BYTES and end + _RECORD_HEAD.size <= facts.st_size:
                file.seek(end)
                after = (
                    end
                    + _RECORD_HEAD.size
                    + _RECORD_HEAD.unpack(file.read(_RECORD_HEAD.size))[0]
                    + _RECORD_CHECKSUM
                )
                if after > facts.st_size:
                    break
                end = after
            file.seek(offset)
            return file.read(end - offset)
    except (OSError, struct.error):  # the script has removed or replaced it
        return b""
