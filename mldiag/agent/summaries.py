"""Copies the TensorBoard event files that a script writes by itself, a piece at a time as they grow."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from mldiag.agent.event_files import Writers, read_records
from mldiag.model.identity import path_key
from mldiag.store.files import write_bytes

_PIECE_BYTES = 8_000_000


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
        for file in Writers(self._progress.parent).files(str(root), self._store, since):
            folder, key = "".join(f"{path_key(part)}/" for part in file.shown_in), str(file.path)
            while piece := b"".join(read_records(file.path, self._offsets.get(key, 0), _PIECE_BYTES)):
                number = self.pieces.get(folder, 0)
                write(folder, number, piece)
                self.pieces[folder] = number + 1
                self._offsets[key] = self._offsets.get(key, 0) + len(piece)
                with contextlib.suppress(OSError):
                    write_bytes(self._progress, json.dumps([self._offsets, self.pieces]).encode())
