"""Pairs the child runs of a task, such as a sweep's trials, with those of its baseline."""

from __future__ import annotations

from collections.abc import Sequence

from mldiag.analysis.performance.changes import experiment_settings
from mldiag.store.catalog import read_run
from mldiag.store.run import Run


def children_of(run: Run) -> list[Run]:
    """As they began."""
    ids = list(dict.fromkeys(child for status in run.writers() for child in status.children))
    files = run.source.files
    return list(filter(None, files.each(lambda child: read_run(files, child), ids)))


def counterpart(child: Run, siblings: Sequence[Run], candidates: Sequence[Run]) -> Run | None:
    """The successful candidate with the same config. Among several, the one of the same name or place."""
    settings = experiment_settings(child.config)
    alike, peers = (
        [run for run in runs if experiment_settings(run.config) == settings]
        for runs in (candidates, siblings)
    )
    if named := [run for run in alike if run.name == child.name]:
        alike, peers = named, [run for run in peers if run.name == child.name]
    if len(alike) == len(peers):
        alike = [run for run, peer in zip(alike, peers, strict=True) if peer.id == child.id]
    return next((run for run in reversed(alike) if run.state == "succeeded"), None)
