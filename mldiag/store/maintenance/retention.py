"""Implements ``mldiag gc``, which deletes old runs and compacts the others. It can be killed at any time."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from mldiag.model.errors import StoreError
from mldiag.store.backends.files import Files
from mldiag.store.catalog import read_folder
from mldiag.store.formats import layout
from mldiag.store.lineage import Lineage
from mldiag.store.maintenance.compaction import compact
from mldiag.store.maintenance.deletion import Deleter
from mldiag.store.run import Run

_LOST_MAY_RETURN = 7 * 86400.0  # until then, its agent or ``mldiag sync`` may still add to a lost run
# A plan's claims on the first run of a period.
_CLAIM = re.compile(r"firsts/[^/]+/[^/]+/([0-9]{13})-")
_CLAIMS_KEPT = 15 * 86400.0  # the longest period is a week


@dataclass(frozen=True)
class Retention:
    """The limits beyond which runs are deleted."""

    older_than: float | None = None  # seconds since a run's end
    max_size: int | None = None  # bytes, of all runs


@dataclass(frozen=True)
class ExpiredRun:
    """A run that is beyond the retention limits."""

    id: str
    name: str
    size: int
    # "age", "size" or "deleted" if it is removed; "running", "lost", "pinned" or "restorable" if it is spared
    reason: str


@dataclass
class GcReport:
    """What a garbage collection did, or in a dry run, would do."""

    dry_run: bool
    deleted: list[ExpiredRun] = field(default_factory=list)
    spared: list[ExpiredRun] = field(default_factory=list)
    size_before: int = 0
    size_after: int = 0
    runs_compacted: int = 0
    files_saved: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _RunSize:
    """The few facts about a run that retention needs. A store may hold a hundred thousand runs."""

    last_active_at: float
    key: str
    size: int
    can_be_compacted: bool
    parent: str | None = None  # the parent's key
    is_deleted: bool = False  # by a user, and too long ago to be restored
    is_restorable: bool = False  # it was deleted by a user less than a week ago
    children: tuple[_RunSize, ...] = ()


def collect(store: str, home: str, retention: Retention, dry_run: bool) -> GcReport:
    """Cleans up a store, to which ``home`` may point. Raises StoreError if it cannot be listed."""
    return _Collector(store, home, GcReport(dry_run)).run(retention)


class _Collector:
    def __init__(self, store: str, home: str, report: GcReport) -> None:
        self._files, self._home, self.report = Files(store), home, report
        self._deleter = Deleter(store, home)

    def run(self, retention: Retention) -> GcReport:
        report, now = self.report, time.time()
        found = self._files.each(self._measure, self._files.names(layout.RUNS))
        runs = sorted(_with_children(list(filter(None, found))), key=lambda each: each.last_active_at)
        report.size_before = report.size_after = sum(each.size for each in runs)
        # These go first, so that no other run is removed for the room that they take.
        runs = list(filter(None, map(self._without_deleted, runs)))
        # Nor is a run removed for the room of one that is waiting out its week.
        kept = sum(each.size for each in runs if not each.is_restorable)
        for each in runs:
            too_old = retention.older_than is not None and now - each.last_active_at > retention.older_than
            size = report.size_after if each.is_restorable else kept
            too_much = retention.max_size is not None and size > retention.max_size
            is_deleted = too_old or too_much  # even if that fails, so that no newer run goes instead
            with self._reporting_errors():
                is_deleted = is_deleted and self._delete_unless_spared(each, "age" if too_old else "size")
                for part in () if is_deleted else (each, *each.children):
                    if part.can_be_compacted:
                        self._compact(part.key)
            kept -= each.size if is_deleted and not each.is_restorable else 0
        if not report.dry_run:
            with self._reporting_errors():
                claims = [(path, _CLAIM.match(path)) for path in self._files.sizes("firsts")]
                old = [path for path, claim in claims if claim and now - int(claim[1]) / 1000 > _CLAIMS_KEPT]
                self._files.remove_all(old, prune=True)
        return report

    def _without_deleted(self, found: _RunSize) -> _RunSize | None:
        """Removes a run, or those of its children, that a user deleted a week ago. Returns what is left."""
        if found.is_deleted:
            is_gone = True  # even if that fails, so that no other run goes instead
            with self._reporting_errors():
                is_gone = self._delete_unless_spared(found, "deleted")
            return None if is_gone else found
        if found.is_restorable:  # its children were deleted a little before it, and are restored with it
            return found
        children = tuple(filter(None, map(self._without_deleted, found.children)))
        freed = sum(child.size for child in found.children) - sum(child.size for child in children)
        return dataclasses.replace(found, size=found.size - freed, children=children)

    def _is_past_restoring(self, run: Run) -> bool:
        if run.deleted_at is None or _is_restorable(run):
            return False
        # The task may have run again since, into another store.
        home, place = Files(self._home), run.source.layout
        names = home.names(place.locations) + home.names(place.statuses)
        writers = [name.removesuffix(".json") for name in names if name.endswith(".json")]
        return run.source.edits.deletion(writers) is not None

    def _measure(self, key: str) -> _RunSize | None:
        with self._reporting_errors():
            run, sizes = self._read(key)
            if run:
                worth_it = run.state != "running" and compact(run, sizes, dry_run=True) > 0
                parent = run.parent and layout.RunLayout.of(run.parent).key
                size, is_deleted = sum(sizes.values()), self._is_past_restoring(run)
                return _RunSize(
                    _last_active(run), key, size, worth_it, parent, is_deleted, _is_restorable(run)
                )
        return None

    def _read(self, key: str) -> tuple[Run | None, dict[str, int]]:
        """Returns a run and its files' sizes. Raises StoreError for a damaged or newer run, which is kept."""
        # Listed first, so that it includes no file of an attempt that the statuses do not know.
        sizes = self._files.sizes(f"{layout.RUNS}/{key}")
        run, problems = read_folder(self._files, place := layout.RunLayout(key))
        if problems:
            raise StoreError(problems[0])
        if not self.report.dry_run and self._deleter.resume(place, run, sizes):
            return self._read(key)
        return run, sizes

    def _delete_unless_spared(self, found: _RunSize, reason: str) -> bool:
        """Returns whether the run is gone. It is read again, in case it has been changed meanwhile."""
        run, sizes = self._read(found.key)
        if run and reason == "deleted" and not self._is_past_restoring(run):
            return False
        if run and (spared_as := self._why_spared(run, found, reason)):
            self.report.spared.append(ExpiredRun(run.id, run.name, found.size, spared_as))
            return False
        if run:
            if not self.report.dry_run:
                if reason == "deleted" and not self._claim(run):
                    return False
                # This includes children that a killed agent stored but never listed.
                self._files.each(self._deleter.delete_child, [child.key for child in found.children])
                self._deleter.delete(run, sizes)
            self.report.deleted.append(ExpiredRun(run.id, run.name, found.size, reason))
        self.report.size_after -= found.size
        return True

    def _claim(self, run: Run) -> bool:
        """Returns whether a run is still deleted, now that no further restore of it can succeed.

        This writes the marker and then reads the edits. A restore does the reverse, so one sees the other.
        """
        self._deleter.announce(run)
        current, _ = read_folder(self._files, run.source.layout)
        if current and not self._is_past_restoring(current):
            self._files.remove_all([run.source.layout.removal_marker])
            return False
        return True

    def _why_spared(self, run: Run, found: _RunSize, reason: str) -> str | None:
        if _is_restorable(run):
            return "restorable"
        if _last_active(run) != found.last_active_at or any(a.state == "running" for a in run.attempts):
            return "running"
        unended = (status.heartbeat_at for status in run.writers() if status.outcome is None)
        if reason == "size" and time.time() - max(unended, default=0.0) < _LOST_MAY_RETURN:
            return "lost"
        lineage = Lineage([self._home, run.store], run.task, run.recorded_name)
        return "pinned" if lineage.is_pinned(run) else None

    def _compact(self, key: str) -> None:
        run, _ = self._read(key)
        # Listed after the statuses, so that it has all files of a writer that has ended.
        if run and (saved := compact(run, self._files.sizes(f"{layout.RUNS}/{key}"), self.report.dry_run)):
            self.report.runs_compacted += 1
            self.report.files_saved += saved

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (StoreError, OSError) as error:  # one run's fault must not hold up the others
            self.report.problems.append(str(error))


def _with_children(found: list[_RunSize]) -> list[_RunSize]:
    """Merges child runs into their parents, because they are kept or deleted together."""
    keys, children = {each.key for each in found}, defaultdict(list)
    for each in found:
        if each.parent in keys:
            children[each.parent].append(each)
    return [
        dataclasses.replace(each, size=each.size + sum(child.size for child in own), children=own)
        for each in found
        if each.parent not in keys
        for own in [tuple(children.get(each.key, ()))]
    ]


def _is_restorable(run: Run) -> bool:
    return time.time() < (run.restorable_until or 0.0)


def _last_active(run: Run) -> float:
    return max(status.ended_at or status.heartbeat_at for status in run.writers())
