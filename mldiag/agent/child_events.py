"""Writes child runs' curves as TensorBoard event files: in each one's folder, and by name in the task's."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from mldiag.agent.outbox import Outbox
from mldiag.store.children import in_parent, label_of
from mldiag.store.chunk import Chunk, StoredChunk, Table, encode_chunk
from mldiag.store.files import Files
from mldiag.store.layout import RunLayout, event_file
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.records import Status
from mldiag.store.run_files import RunFiles
from mldiag.store.tfevents import EventFiles

_CHUNKS_PER_FILE = 100
_FEW_CHUNKS = 100  # a longer child's files are written anew only at its end
_CACHE_BYTES = 16 << 20


class ChildEvents:
    """Methods raise StoreError, and may then be called again."""

    def __init__(self, files: Files, outbox: Outbox) -> None:
        self._files, self._outbox = files, outbox
        self._next = self._first = outbox.settled  # another process has written the files of earlier chunks
        self._events: dict[str, EventFiles] = {}
        self._labels: dict[str, str] = {}  # a folder keeps its name when the child gets another
        self._written_to: dict[str, str | None] = {}  # each block's child run, when its points were met
        self._outdated: set[str] = set()
        self._unwritten: dict[str, bytes] = {}

    def export(self, children: Sequence[Status], shipped: int) -> None:
        """Adds files for the new chunks. Call before the outbox drops them."""
        owners = {block: child for child in children for block in child.blocks}
        self._flush()
        while self._next < shipped:
            numbers = range(self._next, min(shipped, self._next + _CHUNKS_PER_FILE))
            for child, chunks in self._split(numbers, owners):
                events = self._events.setdefault(child.run_id, EventFiles())
                for folder, data in events.following(child, chunks).items():
                    self._unwritten |= dict.fromkeys(self._paths(child, folder, numbers.start), data)
                self._outdated |= {child.run_id} if events.is_outdated else set()
            self._next = numbers.stop
            self._flush()

    def revise(self, children: Sequence[Status]) -> None:
        """Writes a child's files anew if its points have been corrected, or were first taken as another's."""
        for child in children:
            if child.first_chunk < self._first:
                self._outdated.add(child.run_id)
            for block in child.blocks:
                if (before := self._written_to.get(block, child.run_id)) != child.run_id:
                    self._outdated.update(filter(None, [before, child.run_id]))
                    self._written_to[block] = child.run_id
        self._first = 0
        cache = ChunkCache(_CACHE_BYTES)
        for child in children if self._outdated and not self._unwritten else ():
            is_short = self._next - child.first_chunk <= _FEW_CHUNKS
            if child.run_id in self._outdated and (child.outcome or is_short):
                self._write_anew(child, cache)
                self._outdated.remove(child.run_id)

    def _split(self, numbers: range, owners: dict[str, Status]) -> list[tuple[Status, list[StoredChunk]]]:
        """In one pass, since a chunk may hold a thousand trials."""
        parts: dict[str, tuple[Status, list[StoredChunk]]] = {}
        for number in numbers:
            chunk = StoredChunk(self._outbox.read(number))
            for block in chunk.blocks():
                self._written_to.setdefault(block, owners[block].run_id if block in owners else None)
            chunk, tables = chunk.of_blocks(owners.__contains__), defaultdict[str, list[Table]](list)
            for table in (*chunk.tables(), *chunk.corrections()):
                child = owners[table.block or ""]
                parts.setdefault(child.run_id, (child, []))
                tables[child.run_id].append(table)
            for run_id, own in tables.items():
                parts[run_id][1].append(StoredChunk(encode_chunk(Chunk(own))))
        return list(parts.values())

    def _write_anew(self, child: Status, cache: ChunkCache) -> None:
        count = min(self._next, child.chunk_count) if child.outcome else self._next
        source = RunFiles(self._files, RunLayout.of(child.run_id))
        chunks = source.chunks(dataclasses.replace(child, chunk_count=count), cache)
        chunks.count = count  # later ones get files of their own
        events, folders = EventFiles(), defaultdict[str, list[bytes]](list)
        for folder, data in events.anew(chunks, goes_on=True):
            folders[folder].append(data)
        self._events[child.run_id] = events
        for folder, parts in folders.items():
            self._unwritten |= dict.fromkeys(self._paths(child, folder, 0), b"".join(parts))
        fresh = set(self._unwritten)
        self._flush()
        stale = []
        for first in (path for each in EventFiles.folders(child) for path in self._paths(child, each, 0)):
            folder, stem = first.rpartition("/")[0], first.rpartition(".")[0]
            stale += [p for name in self._files.names(folder) if (p := f"{folder}/{name}").startswith(stem)]
        self._files.remove_all([path for path in stale if path not in fresh])

    def _paths(self, child: Status, folder: str, number: int) -> list[str]:
        name = f"{folder}/{event_file(child.writer, child.started_at, number)}"
        label = self._labels.setdefault(child.run_id, label_of(child))
        own, of_parent = RunLayout.of(child.run_id), RunLayout.of(child.parent or "")
        return [f"{own.tensorboard}/{name}", f"{of_parent.tensorboard}/{in_parent(name, label)}"]

    def _flush(self) -> None:
        def write(path: str) -> None:
            self._files.write(path, self._unwritten[path])
            del self._unwritten[path]

        self._files.each(write, list(self._unwritten))
