"""Copies the TensorBoard event files that a script writes, masked, and a piece at a time as they grow."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from mldiag.agent.collect.event_files import EventFile, EventWriters, read_records
from mldiag.model.identity import path_key
from mldiag.model.secrets import Masker
from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.event_masking import EventMasker

_PIECE_BYTES = 8_000_000
_MASKED_RECORDS = "masked_summaries.json"


class TfeventsCopier:
    """Copies new records, and counts the ``pieces`` of each folder. It saves its place in ``progress``."""

    def __init__(self, progress: Path, store: str, masker: Masker) -> None:
        self._progress, self._store, self._masker = progress, store, masker
        self._offsets: dict[str, int] = {}
        self.pieces: dict[str, int] = {}
        self._prepared: dict[str, str] = {}  # masked records, by their file and offset
        with contextlib.suppress(OSError):
            self._offsets, self.pieces = json.loads(progress.read_bytes())
        with contextlib.suppress(OSError):
            self._prepared = json.loads(progress.with_name(_MASKED_RECORDS).read_bytes())

    def copy(self, root: Path, since: float, write: Callable[[str, int, bytes], None]) -> None:
        """Calls ``write(folder, number, piece)``. Files older than ``since`` are an earlier job's."""
        for file in self._files(root, since):
            key = str(file.path)
            while records := list(self._masked(file, self._offsets.get(key, 0))):
                if piece := b"".join(masked for _, _, masked in records):
                    folder = "".join(f"{path_key(self._masker.text(part))}/" for part in file.shown_in)
                    number = self.pieces.get(folder, 0)
                    write(folder, number, piece)
                    self.pieces[folder] = number + 1
                self._offsets[key] = records[-1][0] + len(records[-1][1])
                with contextlib.suppress(OSError):
                    write_bytes(self._progress, json.dumps([self._offsets, self.pieces]).encode())

    def prepare_for_sync(self, root: Path, since: float) -> None:
        """Saves the masked form of uncopied records, because only the agent knows the job's secrets."""
        prepared: dict[str, str] = {}
        for file in self._files(root, since):
            offset = self._offsets.get(str(file.path), 0)
            while records := list(self._masked(file, offset)):
                changed = {f"{file.path}:{at}": masked for at, record, masked in records if masked != record}
                prepared |= {place: base64.b64encode(masked).decode() for place, masked in changed.items()}
                offset = records[-1][0] + len(records[-1][1])
                if changed:
                    write_bytes(self._progress.with_name(_MASKED_RECORDS), json.dumps(prepared).encode())

    def _files(self, root: Path, since: float) -> list[EventFile]:
        return EventWriters(self._progress.parent).files(str(root), self._store, since)

    def _masked(self, file: EventFile, offset: int) -> Iterator[tuple[int, bytes, bytes]]:
        """Yields the records of one piece, each with its offset and its masked form."""
        records = list(read_records(file.path, offset, _PIECE_BYTES))
        if not records:
            return
        self._masker.refresh()  # after reading: the job had a secret before it wrote it
        events = EventMasker(self._masker)
        for record in records:
            prepared = self._prepared.get(f"{file.path}:{offset}") if self._prepared else None
            yield offset, record, events.record(record) if prepared is None else base64.b64decode(prepared)
            offset += len(record)
