"""Reads the files of one run."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeVar

from mldiag.model.errors import StoreError
from mldiag.model.requests import Request, is_settled_file
from mldiag.store.backends.files import Files
from mldiag.store.edits import Edit, Edits, read_edits
from mldiag.store.formats.layout import EDIT_SUFFIX, RunLayout
from mldiag.store.formats.packs import ChunkFiles
from mldiag.store.formats.records import Info, Status, decode
from mldiag.store.read.chunks import ChunkCache, WriterChunks
from mldiag.store.requests import Requests

Record = TypeVar("Record")


class RunFiles:
    """Reads one run's files. A missing or damaged file is skipped, and named in ``problems``."""

    def __init__(self, files: Files, layout: RunLayout) -> None:
        self.files, self.layout = files, layout
        self.problems: list[str] = []
        self.edits = Edits()  # empty until ``read_edits``, which a job's own agent has no need of
        self.elsewhere: list[Status] = []  # the run's statuses in other stores, where those were read
        self._edit_ids: list[str] = []
        self._chunk_files: dict[RunLayout, ChunkFiles] = {}

    def statuses(self) -> list[Status]:
        folder = self.layout.statuses
        names = self.files.names(folder)
        self._edit_ids = [name.removesuffix(EDIT_SUFFIX) for name in names if name.endswith(EDIT_SUFFIX)]
        paths = [f"{folder}/{name}" for name in names if name.endswith(".json")]
        return list(filter(None, self.files.each(functools.partial(self._decode, Status), paths)))

    def read_edits(self) -> None:
        """Fills ``edits`` from the files that ``statuses`` has listed."""
        self.edits = read_edits(self._edit_ids, lambda each: self._decode(Edit, self.layout.edit(each)))

    def info(self, status: Status) -> Info:
        return self._decode(Info, self.layout.info(status.writer)) or Info()

    def chunks(self, status: Status, cache: ChunkCache | None = None) -> WriterChunks:
        """Returns a reader for one writer's chunks. A child run's chunks are in its parent's folder."""
        layout = self.layout if status.parent is None else RunLayout.of(status.parent)
        stored = self._chunk_files.setdefault(layout, ChunkFiles(self.files, layout))
        return WriterChunks(self, stored, status, cache)

    def requests(self, attempt: str) -> list[Request]:
        stored = Requests(self.files, self.layout, attempt)
        return [r for name in stored.names() if not is_settled_file(name) and (r := stored.read(name))]

    def report(self, problems: Iterable[str]) -> None:
        self.problems.extend(problem for problem in problems if problem not in self.problems)

    def _decode(self, kind: type[Record], path: str) -> Record | None:
        why = "It is missing."
        if (data := self.files.read_if_exists(path)) is not None:
            try:
                return decode(kind, data)
            except StoreError as error:
                why = str(error)
        self.report([f"{self.files.address(path)} is left out. {why}"])
        return None
