"""Decides which instances to delete for a new one. These functions have no side effects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from mldiag.viewers.errors import LimitError
from mldiag.viewers.instance import Instance, ShownRun

_KEPT_SECONDS = 7 * 86400.0


def has_moved(old: ShownRun, new: ShownRun, same_run: bool) -> bool:
    """Whether ``new`` is a rerun of the same task that writes somewhere else."""
    rerun = old.lineage == new.lineage and old.started_at < new.started_at
    # Each pipeline run may well have a summary folder of its own, such as one named by its date.
    return rerun and (old.store != new.store or (same_run and old.summary_dir != new.summary_dir))


def is_outdated(instance: Instance, runs: Mapping[str, ShownRun]) -> bool:
    """Whether one of its own runs has had a new try in another location."""
    return any(run_id in runs and has_moved(old, runs[run_id], True) for run_id, old in instance.runs.items())


def superseded(new: Instance, others: Iterable[Instance]) -> list[Instance]:
    """Returns the owner's instances of the same task or pipeline in an earlier store.

    An instance of hand-picked runs is never superseded.
    """
    return [
        other
        for other in others
        if (other.owner, other.backend, other.subject.kind) == (new.owner, new.backend, new.subject.kind)
        and other.subject.kind != "runs"
        and any(has_moved(old, fresh, False) for old in other.runs.values() for fresh in new.runs.values())
    ]


def is_abandoned(instance: Instance, now: float) -> bool:
    return not instance.active and now - instance.used_at > _KEPT_SECONDS


def choose_evictions(
    new: Instance, others: Iterable[Instance], limit: int, owner_chooses: bool
) -> list[Instance]:
    """Returns the owner's instances to evict. Raises LimitError if the owner must choose one."""
    own = [other for other in others if (other.owner, other.backend) == (new.owner, new.backend)]
    own.sort(key=lambda other: (other.active, other.useful, other.used_at))
    excess = own[: max(0, len(own) + 1 - limit)]
    if owner_chooses:
        # A stopped instance that never showed anything is evicted without the owner's confirmation.
        excess = [other for other in excess if not (other.active or other.useful)]
        if len(own) - len(excess) >= limit:
            raise LimitError(limit, own[len(excess) :])
    return excess
