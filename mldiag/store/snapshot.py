"""A run with its chunks in memory, still compressed, for a reader that goes through many of its series."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mldiag.store.chunk import StoredChunk
from mldiag.store.records import Status
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles


def snapshot(runs: Sequence[Run]) -> Run:
    """``runs`` is one run, as each of its stores holds it. The result has the attempts of all."""
    return Run(_ChunksInMemory(runs), [status for run in runs for status in run.writers()])


class _ChunksInMemory(RunFiles):
    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs[-1].source.files, runs[-1].source.layout)
        self._sources = {status.writer: run.source for run in runs for status in run.writers()}
        self._chunks = {s.writer: list(run.source.chunks(s)) for run in runs for s in run.writers()}
        self.problems += [problem for run in runs for problem in run.problems]

    def chunks(self, status: Status, first: int = 0) -> Iterator[tuple[int, StoredChunk]]:
        return (each for each in self._chunks[status.writer] if each[0] >= first)

    def log_tail(self, status: Status) -> StoredChunk | None:
        return self._sources[status.writer].log_tail(status)
