"""What has changed since a task last succeeded, for a verdict."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from mldiag.analysis.performance.changes import changes_between, in_brief
from mldiag.model.causes import Verdict
from mldiag.store.formats.records import Info, Status
from mldiag.store.lineage import Lineage

_MOST_CHANGES = 10


class LastGood(NamedTuple):
    id: str
    info: Info


def find_last_good(store: str, status: Status, info: Info) -> LastGood | None:
    """Raises StoreError."""
    if status.parent:
        return None
    lineage = Lineage([store], status.task, status.name, environment=info.environment)
    run = next(lineage.good_runs(status.run_id, status.task, status.started_at, info.config), None)
    return LastGood(run.id, run.info()) if run else None


def with_changes(verdict: Verdict, last_good: LastGood | None, info: Info) -> Verdict:
    """``info`` is already masked."""
    if last_good is None:
        return verdict
    changes = in_brief(changes_between(last_good.info, info), _MOST_CHANGES)
    return dataclasses.replace(verdict, last_good=last_good.id, changes=changes)
