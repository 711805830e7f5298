"""Finds what has changed since a task last succeeded, for a failure's verdict."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from mldiag.analysis.performance.changes import changes_between, summarize_changes
from mldiag.model.causes import Verdict
from mldiag.store.formats.records import Info, Status
from mldiag.store.lineage import Lineage

_MAX_CHANGES = 10


class LastGood(NamedTuple):
    """The id and the recorded set-up of a task's last good run."""

    id: str
    info: Info


def find_last_good(store: str, status: Status, info: Info) -> LastGood | None:
    """Return the last good run before this one. A child run has none. Raises StoreError."""
    if status.parent:
        return None
    lineage = Lineage([store], status.task, status.name, environment=info.environment)
    run = next(lineage.good_runs(status.run_id, status.task, status.started_at, info.config), None)
    return LastGood(run.id, run.info()) if run else None


def with_changes(verdict: Verdict, last_good: LastGood | None, info: Info) -> Verdict:
    """Add the changes since the last good run to a verdict. ``info`` must be masked already."""
    if last_good is None:
        return verdict
    changes = summarize_changes(changes_between(last_good.info, info), _MAX_CHANGES)
    return dataclasses.replace(verdict, last_good=last_good.id, changes=changes)
