"""Freezes a run, for a reader that goes through many of its series."""

from __future__ import annotations

from collections.abc import Sequence

from mldiag.store.formats.records import Status
from mldiag.store.read.chunks import ChunkCache, WriterChunks
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles


def snapshot(runs: Sequence[Run], cache: ChunkCache | None = None) -> Run:
    """Returns one run with the attempts of ``runs``, which has the run from each of its stores.

    It reads their chunks now, so that a store's failure is raised here and ``problems`` is complete.
    """
    return Run(_FrozenRunFiles(runs, cache), [status for run in runs for status in run.writers()])


class _FrozenRunFiles(RunFiles):
    """Hands out the same chunk readers every time, each on the store that holds its writer."""

    def __init__(self, runs: Sequence[Run], cache: ChunkCache | None) -> None:
        super().__init__(runs[-1].source.files, runs[-1].source.layout)
        self.edits, self.elsewhere = runs[-1].source.edits, runs[-1].source.elsewhere
        self._chunks = {s.writer: run.source.chunks(s, cache) for run in runs for s in run.writers()}
        for chunks in self._chunks.values():
            _ = chunks.contents
        self.report(problem for run in runs for problem in run.problems)

    def chunks(self, status: Status, cache: ChunkCache | None = None) -> WriterChunks:
        return self._chunks[status.writer]
