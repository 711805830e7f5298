"""Seals the new data in a spool into chunks. It never waits for the store."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mldiag.agent.child_runs.experiments import ExperimentTracker
from mldiag.agent.collect.event_files import EventWriters
from mldiag.agent.collect.output_metrics import OutputMetrics
from mldiag.agent.collect.sources_report import SourcesReport
from mldiag.agent.collect.spool_reader import RowBatch, RowReader
from mldiag.agent.collect.tfevents_scalars import CURSOR_PREFIX, ScalarBatch, ScalarReader, ScalarSearch
from mldiag.agent.health.monitor import Monitor
from mldiag.agent.run_state import RunState
from mldiag.agent.ship.outbox import Outbox
from mldiag.agent.ship.shipper import Shipment
from mldiag.agent.spool import Spool
from mldiag.agent.system.sampler import Sample
from mldiag.model.names import OUTPUT_GROUPS, SYSTEM
from mldiag.model.secrets import Masker
from mldiag.model.states import Outcome, describe_error
from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.chunk import Chunk, LogEntry, Table, encode_chunk
from mldiag.store.formats.records import encode


class Collector:
    """Reads the job's rows, event files and output, updates the run's state, and fills the outbox."""

    def __init__(
        self,
        spool: Spool,
        outbox: Outbox,
        state: RunState,
        masker: Masker,
        monitor: Monitor | None = None,
        output: OutputMetrics | None = None,
        sources: SourcesReport | None = None,
    ) -> None:
        self._output, self._sources = output, sources
        self._spool, self._outbox, self._state, self._monitor = spool, outbox, state, monitor
        self._masker, cursor = masker, outbox.cursor()
        in_events = {name: cursor.pop(name) for name in list(cursor) if name.startswith(CURSOR_PREFIX)}
        self._rows, self._writers = RowReader(spool.rows, cursor), EventWriters(spool.path)
        self._scalars = ScalarReader(spool.path, spool.job().settings.store, self._writers, in_events)
        self._experiments = ExperimentTracker(spool, state)
        self._saved: dict[Path, bytes] = {}
        self._log_tail = spool.log_tail.read_bytes() if spool.log_tail.exists() else None

    def seal(
        self,
        samples: list[Sample],
        log: list[LogEntry],
        tail: list[LogEntry] | None,
        outcome: Outcome | None,
        is_last: bool = False,
    ) -> Shipment:
        """Seals all new data, and returns what the store should now hold. An ``outcome`` ends the run."""
        state, experiments = self._state, self._experiments
        experiments.begin_seal(self._outbox.count)
        oldest = min([*(entry.time for entry in log[:1]), *(at for at, _ in samples[:1])], default=None)
        if tail:
            self._log_tail = encode_chunk(Chunk(log=tail))
        more = True
        while more:
            read_at, batch = time.time(), self._rows.read()
            self._masker.refresh()  # after reading: the job had a secret before it wrote it
            for note in batch.notes:
                self._note_event_writers(note)
            experiments.add_notes(batch.notes)
            scalars = self._read_scalars(outcome, read_at)
            batch.spans += scalars.corrections
            more = batch.more or scalars.more
            batch.tables += self._read_output(batch.tables, None if batch.more else read_at)
            _mask_names([*batch.tables, *batch.spans, *scalars.tables], self._masker)
            had_own_losses = not experiments.has_separate_losses
            watched, corrections = experiments.add_rows(
                batch.tables + scalars.tables, batch.spans, final=outcome is not None and not more
            )
            batch.spans += corrections
            if batch.torn_tails:
                state.event("torn_tail", "a row that was being written when its process died is dropped")
            if batch.notes:
                experiments.save()  # before the chunk, whose cursor marks these notes as read
                self._save()
            system = self._system_tables(samples)
            state.update_machine()
            tables = batch.tables + scalars.tables + system + self._read_stack_samples(batch)
            if tables or batch.spans or log or batch.notes:
                cursor = {**self._rows.cursor, **self._scalars.cursor}
                self._outbox.add(Chunk(tables + batch.spans, log, cursor))
            if self._monitor:
                if had_own_losses and experiments.has_separate_losses:
                    self._monitor.checks.forget_losses()
                if experiments.has_separate_losses:  # a line does not say for sure that it is not a trial's
                    watched = [table for table in watched if table.group not in OUTPUT_GROUPS]
                self._monitor.observe(watched + system, batch.notes)
            if self._outbox.durable:
                self._rows.remove_finished()
            samples, log = [], []
        state.sampled.update(state.status, state.info, is_last=is_last or outcome is not None)
        experiments.end_blocks(outcome or state.status.outcome)
        if outcome:
            if self._monitor:
                self._monitor.conclude(outcome)
            state.end(outcome)
        state.status.chunk_count, state.status.heartbeat_at = self._outbox.count, time.time()
        children = experiments.end_seal(self._outbox.count, oldest)
        if self._sources:
            self._sources.update(state.status, state.info, children, time.time())
        return dataclasses.replace(self._save(), children=children)

    def _read_stack_samples(self, batch: RowBatch) -> list[Table]:
        try:
            return self._state.sampled.add(batch.notes, batch.spans)
        except Exception as error:  # the rows in hand must still reach their chunk
            self._state.warn("stack samples", f"stack samples are not read: {describe_error(error)}")
            return []

    def _read_output(self, rows: list[Table], all_read_at: float | None) -> list[Table]:
        """Returns the new points from the job's output, once the rows up to their time have been read."""
        try:
            if self._output:
                self._output.add_rows(rows)
            if self._output and all_read_at:
                return self._output.take(all_read_at, lambda: self._experiments.event_file_owners(0).timeline)
        except Exception as error:  # the rows in hand must still reach their chunk
            self._state.warn("printed metrics", f"printed metrics are not read: {describe_error(error)}")
        return []

    def _note_event_writers(self, note: dict[str, Any]) -> None:
        if note["kind"] == "summaries":
            self._writers.add(note)
        elif note["kind"] in ("join", "block_begin") and "summary_dir" in note["settings"]:
            self._writers.name(note["settings"]["summary_dir"])

    def _read_scalars(self, outcome: Outcome | None, rows_read_at: float) -> ScalarBatch:
        state, status = self._state, self._state.status
        root = state.info.summary_dir = self._writers.root(state.info.summary_dir)
        if root is None or status.outcome:
            return ScalarBatch()
        until = status.heartbeat_at if outcome and outcome.state == "lost" else math.inf
        owners = self._experiments.event_file_owners(math.inf if outcome else rows_read_at)
        rank = min(status.ranks, default=0)
        search = ScalarSearch(root, status.started_at, until, rank, outcome is not None, owners)
        try:
            scalars = self._scalars.read(search)
        except Exception as error:  # the rows in hand must still reach their chunk
            state.warn("summaries", f"the scalars in {root} are not read: {describe_error(error)}")
            return ScalarBatch()
        if scalars is None and outcome:
            state.warn("summaries", f"the last scalars in {root} could not be read in time")
        return scalars or ScalarBatch()

    def _system_tables(self, samples: list[Sample]) -> list[Table]:
        tables: dict[tuple[str, ...], Table] = {}
        for at, values in samples:
            empty = Table(SYSTEM, None, array("q"), array("d"), {name: array("d") for name in values})
            table = tables.setdefault(tuple(values), empty)
            self._state.add_sample(values)
            table.steps.append(self._state.step_at(at))
            table.times.append(at)
            for name, value in values.items():
                table.columns[name].append(value)
        return list(tables.values())

    def _save(self) -> Shipment:
        """Saves to the spool what ``mldiag sync`` would need if the agent died now."""
        status, info = self._state.snapshot()
        spool = self._spool
        files = {spool.info: encode(info), spool.log_tail: self._log_tail, spool.status: encode(status)}
        for path, data in files.items():
            if data and self._saved.get(path) != data:
                with contextlib.suppress(OSError):
                    write_bytes(path, data)
                    self._saved[path] = data
        return Shipment(status, info, self._log_tail)


def _mask_names(tables: Iterable[Table], masker: Masker) -> None:
    """Masks the names of series, since a script may build one from a URL or from its settings."""
    for table in tables:
        together = "\n".join(table.columns)  # one check of all names is much faster, and usually enough
        if masker.text(together) != together:
            columns = {masker.text(name): column for name, column in table.columns.items()}
            table.columns.clear()
            table.columns.update(columns)
