"""Writes a writer's chunks as TensorBoard event files, for its run and for each of its child runs."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from mldiag.agent.outbox import Outbox
from mldiag.store.children import in_parent
from mldiag.store.chunk import Chunk, StoredChunk, Table, encode_chunk
from mldiag.store.files import Files, write_bytes
from mldiag.store.layout import RunLayout
from mldiag.store.packs import ChunkFiles
from mldiag.store.records import Status
from mldiag.store.tfevents import EventFiles

_CHUNKS_PER_FILE = 100


class EventExport:
    """A child's curves go into its own folder, and under its name into its parent's.

    A block's points may have been written before it was known to be a child run's. Then the files of the
    run that had them are written again. Methods raise StoreError, and may then be called again.
    """

    def __init__(self, files: Files, outbox: Outbox, progress: Path) -> None:
        self._files, self._outbox, self._progress = files, outbox, progress
        self._written_to: dict[str, str] = {}  # the run of each block
        self._paths: dict[str, list[str]] = {}  # of each child run's files
        with contextlib.suppress(OSError, ValueError):
            self._written_to, self._paths = json.loads(progress.read_bytes())

    def export(self, task: Status, children: Sequence[Status], shipped: int) -> None:
        owners = {block: child for child in children for block in child.blocks}
        moved = {
            block: (before, now)
            for block, before in self._written_to.items()
            if before != (now := owners.get(block, task).run_id)
        }
        if moved:
            runs = {run_id for pair in moved.values() for run_id in pair}
            self._write_again(task, [each for each in (task, *children) if each.run_id in runs], owners)
            self._written_to |= {block: now for block, (_, now) in moved.items()}
            self._save()
        while (first := self._outbox.settled) < shipped:
            numbers = range(first, min(shipped, first + _CHUNKS_PER_FILE))
            self._written_to |= self._write(task, owners, numbers, self._outbox.read)
            self._save()
            self._outbox.settle(numbers.stop)

    def _write_again(self, task: Status, runs: list[Status], owners: dict[str, Status]) -> None:
        layout, ids = RunLayout.of(task.run_id), {run.run_id for run in runs}
        stale = [path for run_id in ids for path in self._paths.get(run_id, ())]
        if task.run_id in ids:
            of_children = {path for paths in self._paths.values() for path in paths}
            stale += [
                path
                for path in self._files.sizes(layout.tensorboard)
                if f".{task.writer}." in path and "/summaries-" not in path and path not in of_children
            ]
        self._files.remove_all(stale, prune=True)
        stored, end = ChunkFiles(self._files, layout), self._outbox.settled
        for first in range(min(run.first_chunk for run in runs), end, _CHUNKS_PER_FILE):
            numbers = range(first, min(end, first + _CHUNKS_PER_FILE))
            data = self._files.each(lambda number: stored.read(task.writer, number), numbers)
            self._write(task, owners, numbers, dict(zip(numbers, data, strict=True)).__getitem__, only=ids)

    def _write(
        self,
        task: Status,
        owners: dict[str, Status],
        numbers: range,
        read: Callable[[int], bytes],
        only: Collection[str] | None = None,
    ) -> dict[str, str]:
        """Returns the run of each block that it met."""
        runs, met = {status.run_id: status for status in (task, *owners.values())}, {}
        events: dict[str, EventFiles] = {}
        for number in numbers:
            chunk, tables = StoredChunk(read(number)), defaultdict[str, list[Table]](list)
            for table in (*chunk.tables(), *chunk.corrections()):
                run_id = owners.get(table.block or "", task).run_id
                tables[run_id].append(table)
                met |= {table.block: run_id} if table.block else {}
            for run_id in (run_id for run_id in tables if only is None or run_id in only):
                part = chunk if len(tables) == 1 else StoredChunk(encode_chunk(Chunk(tables[run_id])))
                events.setdefault(run_id, EventFiles(runs[run_id], numbers.start)).add(part)
        files, of_task = {}, RunLayout.of(task.run_id).tensorboard
        for run_id, gathered in events.items():
            for path, data in gathered.files().items():
                paths = [f"{RunLayout.of(run_id).tensorboard}/{path}"]
                if run_id != task.run_id:
                    paths.append(f"{of_task}/{in_parent(path, runs[run_id])}")
                    self._paths[run_id] = sorted({*self._paths.get(run_id, ()), *paths})
                files |= dict.fromkeys(paths, data)
        self._files.each(lambda path: self._files.write(path, files[path]), list(files))
        return met

    def _save(self) -> None:
        if self._written_to:
            with contextlib.suppress(OSError):
                write_bytes(self._progress, json.dumps([self._written_to, self._paths]).encode())
