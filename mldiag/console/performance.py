"""Comparisons, goodput and history for one visitor. A run is read again only when it has changed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mldiag.analysis.performance.accounts import (
    PipelineRunGoodput,
    RunGoodput,
    pipeline_run_goodput,
    run_goodput,
)
from mldiag.analysis.performance.baselines import Baselines
from mldiag.analysis.performance.history import HistoryRun, history_run
from mldiag.console.request_context import RequestContext
from mldiag.console.state import Console
from mldiag.store.lineage import pipeline_run_around
from mldiag.store.read.sized_cache import SizedCache
from mldiag.store.run import Run

Result = TypeVar("Result")

MOST_RUNS = 500
_AT_ONCE = 4
_BUDGET, _BYTES_OF_A_RUN = 40_000_000, 2000


class Performance:
    """Methods block. Baselines and histories hold only the run's own task, which its rights cover."""

    def __init__(self, visit: RequestContext, run: Run) -> None:
        self._visit, self._run, self._known = visit, run, visit.console.part(_known)
        self.baselines = Baselines(run, visit.settings, lambda run_id: visit.open(run_id).attempts[-1].run)

    @classmethod
    def of(cls, visit: RequestContext, run_id: str, edit: bool = False) -> Performance:
        return cls(visit, visit.open(run_id, edit).attempts[-1].run)

    def goodput(self) -> RunGoodput:
        return self._each(self._goodput, "goodput", [self._run])[0]

    def pipeline_goodput(self) -> PipelineRunGoodput:
        settings = self._visit.settings
        runs = pipeline_run_around(self._run, settings.store, settings.allowed_stores)
        return pipeline_run_goodput(self._each(self._goodput, "goodput", runs))

    def history(self, most: int) -> list[HistoryRun]:
        """The newest first."""
        lineage = self.baselines.lineage
        runs = lineage.runs(most)
        return [
            dataclasses.replace(row, pinned=lineage.is_pinned(run), failed_gate=lineage.is_rejected(run))
            for run, row in zip(runs, self._each(history_run, "history", runs), strict=True)
        ]

    def _goodput(self, run: Run) -> RunGoodput:
        return run_goodput(run, None, self._visit.settings.peak_tflops)

    def _each(self, work: Callable[[Run], Result], kind: str, runs: Sequence[Run]) -> list[Result]:
        def remembered(run: Run) -> Any:
            key = (kind, run.store, run.id, run.state, max(status.heartbeat_at for status in run.writers()))
            if (found := self._known.get(key)) is None:
                self._known.put(key, found := work(run), _BYTES_OF_A_RUN)
            return found

        # A few at a time: a run of a million steps takes some hundred megabytes to work out.
        batches = (runs[first : first + _AT_ONCE] for first in range(0, len(runs), _AT_ONCE))
        return [each for batch in batches for each in self._run.source.files.each(remembered, batch)]


def _known(_console: Console) -> SizedCache[Any]:
    return SizedCache(_BUDGET)
