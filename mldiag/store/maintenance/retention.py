"""``mldiag gc``: deletes old runs, and compacts the others. It can be killed at any moment."""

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

_LOST_MAY_RETURN = 7 * 86400.0  # its agent, or ``mldiag sync``, would then add to a run that is gone
_CLAIM = re.compile(r"firsts/[^/]+/[^/]+/([0-9]{13})-")
_CLAIMS_KEPT = 15 * 86400.0  # the longest period is a week


@dataclass(frozen=True)
class Retention:
    older_than: float | None = None  # seconds since a run's end
    max_size: int | None = None  # bytes, of all runs


@dataclass(frozen=True)
class Entry:
    id: str
    name: str
    size: int
    reason: str  # "age" or "size"; of one that is spared, "running", "lost" or "pinned"


@dataclass
class Collection:
    """What was done, or in a dry run, would be."""

    dry_run: bool
    deleted: list[Entry] = field(default_factory=list)
    spared: list[Entry] = field(default_factory=list)
    size_before: int = 0
    size_after: int = 0
    runs_compacted: int = 0
    files_saved: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Found:
    """Little, because a store may hold a hundred thousand runs."""

    last_heard_at: float
    key: str
    size: int
    can_be_compacted: bool
    parent: str | None = None  # its key
    children: tuple[_Found, ...] = ()


def collect(store: str, home: str, retention: Retention, dry_run: bool) -> Collection:
    """``home`` is the store that may point to this one's runs. Raises StoreError if this cannot be listed."""
    collector = _Collector(store, home, Collection(dry_run))
    collector.run(retention)
    return collector.done


class _Collector:
    def __init__(self, store: str, home: str, done: Collection) -> None:
        self._files, self._home, self.done = Files(store), home, done
        self._deleter = Deleter(store, home)

    def run(self, retention: Retention) -> None:
        done, now = self.done, time.time()
        found = self._files.each(self._survey, self._files.names(layout.RUNS))
        runs = sorted(_with_children(list(filter(None, found))), key=lambda each: each.last_heard_at)
        kept = done.size_before = done.size_after = sum(each.size for each in runs)
        for each in runs:
            too_old = retention.older_than is not None and now - each.last_heard_at > retention.older_than
            too_much = retention.max_size is not None and kept > retention.max_size
            goes = too_old or too_much  # also if deleting it fails: no newer run may go in its place
            with self._noting_faults():
                goes = goes and self._retire(each, "age" if too_old else "size")
                for part in () if goes else (each, *each.children):
                    if part.can_be_compacted:
                        self._compact(part.key)
            kept -= each.size if goes else 0
        if not done.dry_run:
            with self._noting_faults():
                claims = [(path, _CLAIM.match(path)) for path in self._files.sizes("firsts")]
                old = [path for path, claim in claims if claim and now - int(claim[1]) / 1000 > _CLAIMS_KEPT]
                self._files.remove_all(old, prune=True)

    def _survey(self, key: str) -> _Found | None:
        with self._noting_faults():
            run, sizes = self._read(key)
            if run:
                worth_it = run.state != "running" and compact(run, sizes, dry_run=True) > 0
                parent = run.parent and layout.RunLayout.of(run.parent).key
                return _Found(_last_heard(run), key, sum(sizes.values()), worth_it, parent)
        return None

    def _read(self, key: str) -> tuple[Run | None, dict[str, int]]:
        """What cannot be read whole, such as a later version's run, is never touched."""
        # First, so that it has nothing of an attempt that the statuses lack.
        sizes = self._files.sizes(f"{layout.RUNS}/{key}")
        run, problems = read_folder(self._files, place := layout.RunLayout(key))
        if problems:
            raise StoreError(problems[0])
        if not self.done.dry_run and self._deleter.resume(place, run, sizes):
            return self._read(key)
        return run, sizes

    def _retire(self, found: _Found, reason: str) -> bool:
        """Whether it is gone. Looks again: a retry may have begun, or somebody have pinned it."""
        run, sizes = self._read(found.key)
        if run and (spared_as := self._why_spared(run, found, reason)):
            self.done.spared.append(Entry(run.id, run.name, found.size, spared_as))
            return False
        if run:
            if not self.done.dry_run:
                # Also those that a killed agent stored and never listed.
                self._files.each(self._deleter.delete_child, [child.key for child in found.children])
                self._deleter.delete(run, sizes)
            self.done.deleted.append(Entry(run.id, run.name, found.size, reason))
        self.done.size_after -= found.size
        return True

    def _why_spared(self, run: Run, found: _Found, reason: str) -> str | None:
        if _last_heard(run) != found.last_heard_at or any(a.state == "running" for a in run.attempts):
            return "running"
        unended = (status.heartbeat_at for status in run.writers() if status.outcome is None)
        if reason == "size" and time.time() - max(unended, default=0.0) < _LOST_MAY_RETURN:
            return "lost"
        return "pinned" if Lineage([self._home, run.store], run.task, run.name).is_pinned(run) else None

    def _compact(self, key: str) -> None:
        run, _ = self._read(key)
        # Listed after the statuses, so that it has all files of a writer that has ended.
        if run and (saved := compact(run, self._files.sizes(f"{layout.RUNS}/{key}"), self.done.dry_run)):
            self.done.runs_compacted += 1
            self.done.files_saved += saved

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except (StoreError, OSError) as error:  # one run's fault must not hold up the others
            self.done.problems.append(str(error))


def _with_children(found: list[_Found]) -> list[_Found]:
    """A parent and its child runs are kept or deleted as one, and have one size."""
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


def _last_heard(run: Run) -> float:
    return max(status.ended_at or status.heartbeat_at for status in run.writers())
