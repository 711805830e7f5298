"""Reads one run for the index, and decides when to read it again."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from mldiag.index.entries import IndexEntry, entry_of
from mldiag.index.fleet.entries import FleetEntry, fleet_entry_of
from mldiag.logs import LogMetrics
from mldiag.logs.current import has_stored_log_metrics, with_last_values
from mldiag.model.errors import StoreError
from mldiag.model.identity import path_key
from mldiag.model.states import describe_error
from mldiag.settings import Settings
from mldiag.store.backends.files import Files
from mldiag.store.catalog import read_folder, share_edits, stores_of
from mldiag.store.formats.layout import RUNS, RunLayout
from mldiag.store.run import Run, attempts_across

_GIVEN_UP_AFTER = 7 * 86400.0  # a writer that returns after this long writes a new pointer
_log_metrics = functools.lru_cache(maxsize=1)(LogMetrics)  # kept, so that a running job's log is read once


@dataclass
class RunScan:
    """The result of reading one run's folder in each of its stores."""

    entry: IndexEntry | None = None
    fleet_entry: FleetEntry | None = None
    failed: bool = False  # a store did not answer, so what the index has of the run stays
    stores: dict[str, bool] = field(default_factory=dict)  # where it was looked for, and whether it was there
    writers: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    refusal: str | None = None
    running: bool = False
    silent_since: float | None = None  # of a lost host, which may come back

    def due_at(self, now: float, awaited_since: float | None, troubled_since: float | None) -> float | None:
        """Returns when to read the run again, or None for never. A longer silence means a longer wait."""
        shortest, longest = (10.0, 3600.0) if any("://" in store for store in self.stores) else (1.0, 300.0)
        ages = [now - since for since in (self.silent_since, awaited_since) if since is not None]
        ages = [age for age in ages if age < _GIVEN_UP_AFTER and not self.refusal]
        if self.problems and troubled_since is not None:
            ages.append(now - troubled_since)
        age = 0.0 if self.running else min(ages, default=math.inf)
        return None if age == math.inf else now + min(max(age / 4, shortest), longest)


def scan_run(
    settings: Settings, key: str, has_definitions: Callable[[Run], bool] = lambda _: False
) -> RunScan:
    """Reads a run. Errors become ``problems``, because one bad run must not hide the others."""
    layout, scan = RunLayout(key), RunScan(stores={settings.store: False})
    runs: list[Run] = []
    try:
        stores, refused = stores_of(settings.store, settings.allowed_stores, layout)
        scan.stores = dict.fromkeys(stores, False)
        for store in stores:
            run, problems = read_folder(Files(store), layout)
            scan.stores[store] = bool(run or problems)
            scan.problems += [] if run else problems
            runs += [run] if run else []
        share_edits(runs)
        if refused:
            scan.refusal = (
                f"Run {key} is stored in {refused}. An administrator can add that to allowed_stores."
            )
        if any(has_stored_log_metrics(run) or has_definitions(run) for run in runs):
            runs = [with_last_values(run, _log_metrics(settings.store), fresh=True) for run in runs]
        _describe(runs, key, scan)
    except StoreError as error:
        scan.failed = True
        scan.problems.append(f"Run {key} cannot be read. {error}")
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError) as error:
        address = Files(runs[-1].store if runs else settings.store).address(f"{RUNS}/{key}")
        scan.problems.append(f"{address} is left out. It is damaged ({describe_error(error)}).")
    scan.problems += [problem for run in runs for problem in run.problems]
    return scan


def _describe(runs: list[Run], key: str, scan: RunScan) -> None:
    for run in runs:
        if path_key(run.id) != key:  # no link would open it
            address = run.source.files.address(f"{RUNS}/{key}")
            scan.problems.append(f"{address} is left out. Its run belongs in {RUNS}/{path_key(run.id)}.")
            return
    if attempts := attempts_across(runs):
        run, last = attempts[-1]
        scan.entry, scan.running = entry_of(attempts), last.state == "running"
        scan.fleet_entry = fleet_entry_of(attempts, scan.entry)
        # A child run shares its writer with its parent, and that writer's pointer is the parent's.
        scan.writers = {writer.writer for each in runs for writer in each.writers() if not each.parent}
        scan.silent_since = max((w.heartbeat_at for w in run.writers(last.id) if not w.outcome), default=None)
