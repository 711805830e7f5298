"""Joins a finished writer's many small files. It is safe while others read, and if it is killed.

Each step writes the whole joined file, and only then deletes its parts. The next call deletes what is left.
"""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from mldiag.model.errors import StoreError
from mldiag.store.formats.chunk import StoredChunk
from mldiag.store.formats.layout import CHUNKS_IN_A_PACK, event_file
from mldiag.store.formats.packs import LARGEST_PACKED, decode_pack, encode_pack
from mldiag.store.formats.records import Status
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles

_JOINED = "joined"  # sorts after any number, so TensorBoard reads it last


def compact(run: Run, sizes: dict[str, int], dry_run: bool = False) -> int:
    """Compacts a run, and returns the number of files saved. ``sizes`` lists all its files."""
    saved = 0
    # A lost writer may come back, so only those that have ended are compacted.
    for status in (status for status in run.writers() if status.outcome):
        for numbers in _batches_of_chunks(run.source, status, sizes):
            if packed := len(numbers) if dry_run else _pack(run.source, status, numbers):
                saved += packed - (run.source.layout.pack(status.writer, numbers[0]) not in sizes)
        for joined, pieces in _event_files(run.source, status, sizes):
            saved += len(pieces) - (joined not in sizes)
            if not dry_run:
                _join(run.source, joined, pieces, is_there=joined in sizes)
    return saved


def _batches_of_chunks(source: RunFiles, status: Status, sizes: dict[str, int]) -> Iterator[list[int]]:
    layout = source.layout
    for first in range(0, status.chunk_count, CHUNKS_IN_A_PACK):
        numbers = range(first, min(status.chunk_count, first + CHUNKS_IN_A_PACK))
        small = [n for n in numbers if 0 < sizes.get(layout.chunk(status.writer, n), 0) <= LARGEST_PACKED]
        if len(small) > 1 or (small and layout.pack(status.writer, first) in sizes):
            yield small


def _pack(source: RunFiles, status: Status, numbers: Sequence[int]) -> int:
    files, path = source.files, source.layout.pack(status.writer, numbers[0])
    paths = [source.layout.chunk(status.writer, number) for number in numbers]
    try:
        loose = files.each(files.read, paths)
    except FileNotFoundError:  # another process is compacting this run
        return 0
    pack = [b""] * CHUNKS_IN_A_PACK
    with contextlib.suppress(FileNotFoundError):
        pack = decode_pack(files.read(path))
    before, taken = list(pack), []
    for number, chunk_path, data in zip(numbers, paths, loose, strict=True):
        with contextlib.suppress(StoreError):  # a damaged chunk keeps its own file, for inspection
            StoredChunk(data)
            pack[number % CHUNKS_IN_A_PACK] = data
            taken.append(chunk_path)
    if pack != before:
        files.write(path, encoded := encode_pack(pack))
        if files.read(path) != encoded:
            raise StoreError(f"{files.address(path)} does not read as it was written, so nothing is deleted.")
    files.remove_all(taken)
    return len(taken)


def _event_files(source: RunFiles, status: Status, paths: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields each folder's joined path and its pieces. The script's own files are read singly, and stay."""
    root, stem = source.layout.tensorboard, event_file(status.writer, status.started_at, 0).rpartition(".")[0]
    own = (
        p for p in paths if p.startswith(root) and f"/{stem}." in p and "/summaries-" not in p[len(root) :]
    )
    for prefix, group in itertools.groupby(sorted(own), lambda path: path.rpartition(".")[0]):
        found, joined = list(group), f"{prefix}.{_JOINED}"
        if len(found) > 1:
            yield joined, [path for path in found if path != joined]


def _join(source: RunFiles, joined: str, pieces: Sequence[str], is_there: bool) -> None:
    if not is_there:
        with tempfile.NamedTemporaryFile(prefix="mldiag-") as whole:
            try:
                for first in range(0, len(pieces), 64):
                    whole.writelines(source.files.each(source.files.read, pieces[first : first + 64]))
            except FileNotFoundError:  # another process is compacting this run
                return
            whole.flush()
            source.files.upload(Path(whole.name), joined)
    source.files.remove_all(pieces)
