"""Keeps the run's TensorBoard folder in the store up to date with the chunks that the agent has shipped."""

from __future__ import annotations

import dataclasses
import tempfile
from pathlib import Path

from mldiag.agent.outbox import Outbox
from mldiag.store.chunk import StoredChunk
from mldiag.store.files import Files
from mldiag.store.layout import RunLayout, event_file
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.records import Status
from mldiag.store.run_files import RunFiles
from mldiag.store.tfevents import EventFiles

_CHUNKS_PER_FILE = 100
_FEW_CHUNKS = 100  # a longer run's files are written anew only at its end
_CACHE_BYTES = 16 << 20


class TensorBoardCopy:
    """Methods raise StoreError, and may then be called again."""

    def __init__(self, files: Files, layout: RunLayout, outbox: Outbox) -> None:
        self._files, self._layout, self._outbox = files, layout, outbox
        self._events = EventFiles()
        self._unwritten: tuple[int, dict[str, bytes]] | None = None  # up to which chunk, and the files
        self._blocks: set[str | None] = set()  # whose points are in the files
        # Where another process has written the first files, this one cannot know how their steps went.
        self._is_outdated = outbox.settled > 0

    def export(self, status: Status, shipped: int) -> None:
        """Adds files for the new chunks, which the outbox then drops."""
        while (first := self._outbox.settled) < shipped:
            if self._unwritten is None:
                end = min(shipped, first + _CHUNKS_PER_FILE)
                self._unwritten = end, self._encode(status, range(first, end))
            end, folders = self._unwritten
            for folder, data in folders.items():
                self._files.write(self._path(status, folder, first), data)
            self._outbox.settle(end)
            self._unwritten = None

    def revise(self, status: Status, is_final: bool) -> None:
        """Writes the files anew if some of their points have since been moved, withdrawn or replaced."""
        count = self._outbox.settled
        is_outdated = self._is_outdated or self._events.is_outdated or self._blocks & set(status.blocks)
        if not is_outdated or self._unwritten or not (is_final or count <= _FEW_CHUNKS):
            return
        self._is_outdated = True
        exported = dataclasses.replace(status, chunk_count=count)
        chunks = RunFiles(self._files, self._layout).chunks(exported, ChunkCache(_CACHE_BYTES))
        chunks.count = count  # later ones get files of their own
        with tempfile.TemporaryDirectory(prefix="mldiag-") as scratch:
            drafts: dict[str, Path] = {}
            for folder, data in self._events.anew(chunks, goes_on=status.outcome is None):
                with drafts.setdefault(folder, Path(scratch, str(len(drafts)))).open("ab") as draft:
                    draft.write(data)
            for folder, path in drafts.items():
                self._files.upload(path, self._path(status, folder, 0))
        written = {self._path(status, folder, 0) for folder in drafts}
        self._files.remove_all([path for path in self._stored(status) if path not in written])
        self._is_outdated, self._blocks = False, self._blocks - set(status.blocks)

    def _encode(self, status: Status, numbers: range) -> dict[str, bytes]:
        children = frozenset(status.blocks)

        def is_own(block: str | None) -> bool:
            if block not in children:
                self._blocks.add(block)
            return block not in children

        chunks = [StoredChunk(self._outbox.read(number)).of_blocks(is_own) for number in numbers]
        return self._events.following(status, chunks)

    def _path(self, status: Status, folder: str, number: int) -> str:
        return f"{self._layout.tensorboard}/{folder}/{event_file(status.writer, status.started_at, number)}"

    def _stored(self, status: Status) -> list[str]:
        stem = event_file(status.writer, status.started_at, 0).rpartition(".")[0]
        folders = [f"{self._layout.tensorboard}/{folder}" for folder in EventFiles.folders(status)]
        return [f"{at}/{name}" for at in folders for name in self._files.names(at) if name.startswith(stem)]
