"""Reads the files of one run."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

from mldiag.model.errors import StoreError
from mldiag.model.patience import AT_ONCE
from mldiag.model.requests import Request, is_settled_file
from mldiag.store.chunk import StoredChunk
from mldiag.store.files import Files
from mldiag.store.layout import CHUNK_SUFFIX, CHUNKS_IN_A_PACK, RunLayout
from mldiag.store.packs import ChunkFiles, opened
from mldiag.store.records import Info, Status, decode
from mldiag.store.requests import Requests

Parsed = TypeVar("Parsed")


class RunFiles:
    """A file that is damaged is left out and listed in ``problems``."""

    def __init__(self, files: Files, layout: RunLayout) -> None:
        self.files, self.layout = files, layout
        self.chunk_files = ChunkFiles(files, layout)
        self.problems: list[str] = []

    def statuses(self) -> list[Status]:
        folder = self.layout.statuses
        paths = [f"{folder}/{name}" for name in self.files.names(folder) if name.endswith(".json")]
        found = self.files.each(lambda path: self._parse(path, functools.partial(decode, Status)), paths)
        return list(filter(None, found))

    def info(self, status: Status) -> Info:
        return self._parse(self.layout.info(status.writer), functools.partial(decode, Info)) or Info()

    def chunks(self, status: Status, first: int = 0) -> Iterator[tuple[int, StoredChunk]]:
        first = max(first, status.first_chunk)
        count, size = self.chunk_count(status), 1 if self.files.is_local else AT_ONCE
        # Where a pack may begin, one chunk is read alone: if it is packed, the next need no request.
        alone = (edge for at in range(0, count, CHUNKS_IN_A_PACK) if at >= first for edge in (at, at + 1))
        edges = sorted({*range(first, count, size), *alone, max(first, count)})
        for numbers in itertools.starmap(range, itertools.pairwise(edges)):
            found = self.files.each(functools.partial(self.chunk, status), numbers)
            yield from ((number, chunk) for number, chunk in zip(numbers, found, strict=True) if chunk)

    def chunk_count(self, status: Status) -> int:
        count = status.chunk_count
        if status.outcome is None:  # it has written more since its last heartbeat
            folder = self._holder(status).chunks(status.writer)
            stems = [name.removesuffix(CHUNK_SUFFIX) for name in self.files.names(folder)]
            count = max([count, *(int(stem) + 1 for stem in stems if stem.isdecimal())])
        return count

    def chunk(self, status: Status, number: int) -> StoredChunk | None:
        holder = self._holder(status)
        stored = self.chunk_files if status.parent is None else ChunkFiles(self.files, holder)
        path = holder.chunk(status.writer, number)
        chunk = self._parse(path, opened, read=lambda _: stored.read(status.writer, number))
        blocks, is_child = frozenset(status.blocks), status.parent is not None
        return chunk and chunk.of_blocks(lambda block: (block in blocks) == is_child)

    def _holder(self, status: Status) -> RunLayout:
        return self.layout if status.parent is None else RunLayout.of(status.parent)

    def requests(self, attempt: str) -> list[Request]:
        stored = Requests(self.files, self.layout, attempt)
        return [r for name in stored.names() if not is_settled_file(name) and (r := stored.read(name))]

    def log_tail(self, status: Status) -> StoredChunk | None:
        return self._parse(self.layout.log_tail(status.writer), StoredChunk, optional=True)

    def _parse(
        self,
        path: str,
        parse: Callable[[bytes], Parsed],
        optional: bool = False,
        read: Callable[[str], bytes] | None = None,
    ) -> Parsed | None:
        try:
            data = (read or self.files.read)(path)
        except FileNotFoundError:
            if not optional:
                self._left_out(path, "It is missing.")
            return None
        try:
            return parse(data)
        except StoreError as error:
            self._left_out(path, str(error))
            return None

    def _left_out(self, path: str, why: str) -> None:
        problem = f"{self.files.address(path)} is left out. {why}"
        if problem not in self.problems:
            self.problems.append(problem)
