"""Seals what has gathered in a spool into chunks. It never waits for the store."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from array import array
from pathlib import Path
from typing import Any, Protocol

from mldiag.agent.child_runs.experiments import Experiments
from mldiag.agent.collect.event_files import Writers
from mldiag.agent.collect.name_masking import mask_names
from mldiag.agent.collect.spool_reader import RowReader
from mldiag.agent.collect.tfevents_scalars import CURSOR_PREFIX, ScalarReader, Scalars, Search
from mldiag.agent.run_state import RunState
from mldiag.agent.ship.outbox import Outbox
from mldiag.agent.ship.shipper import Shipment
from mldiag.agent.spool import Spool
from mldiag.agent.system.sampler import Sample
from mldiag.model.names import SYSTEM
from mldiag.model.states import Outcome, describe_error
from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.chunk import Chunk, LogEntry, Table, encode_chunk
from mldiag.store.formats.records import encode


class Onlooker(Protocol):
    """None of its methods raises."""

    def see(self, tables: list[Table], notes: list[dict[str, Any]]) -> None: ...

    def set_experiments_apart(self) -> None:
        """The task has trials or child runs, whose losses are not its own."""

    def conclude(self, outcome: Outcome) -> None:
        """All has been seen, and the status is about to be the last."""


class Collector:
    def __init__(
        self, spool: Spool, outbox: Outbox, ledger: RunState, onlooker: Onlooker | None = None
    ) -> None:
        self._spool, self._outbox, self._ledger, self._onlooker = spool, outbox, ledger, onlooker
        cursor = outbox.cursor()
        in_events = {name: cursor.pop(name) for name in list(cursor) if name.startswith(CURSOR_PREFIX)}
        self._rows, self._writers = RowReader(spool.rows, cursor), Writers(spool.path)
        self._scalars = ScalarReader(spool.path, spool.job().settings.store, self._writers, in_events)
        self._experiments = Experiments(spool, ledger)
        self._saved: dict[Path, bytes] = {}
        self._log_tail = spool.log_tail.read_bytes() if spool.log_tail.exists() else None

    def seal(
        self, samples: list[Sample], log: list[LogEntry], tail: list[LogEntry] | None, outcome: Outcome | None
    ) -> Shipment:
        ledger, experiments = self._ledger, self._experiments
        experiments.begin_seal(self._outbox.count)
        oldest = min([*(entry.time for entry in log[:1]), *(at for at, _ in samples[:1])], default=None)
        if tail:
            self._log_tail = encode_chunk(Chunk(log=tail))
        more = True
        while more:
            read_at, batch = time.time(), self._rows.read()
            ledger.masker.refresh()  # after reading: the job had a secret before it wrote it
            for note in batch.notes:
                self._note_summaries(note)
            experiments.add_notes(batch.notes)
            scalars = self._read_scalars(outcome, read_at)
            batch.spans += scalars.corrections
            mask_names([*batch.tables, *batch.spans, *scalars.tables], ledger.masker)
            more = batch.more or scalars.more
            was_one = not experiments.are_apart
            watched, corrections = experiments.add_rows(
                batch.tables + scalars.tables, batch.spans, final=outcome is not None and not more
            )
            batch.spans += corrections
            if batch.torn_tails:
                ledger.event("torn_tail", "a row that was being written when its process died is dropped")
            if batch.notes:
                experiments.save()  # before the chunk, whose cursor passes them
                self._save()
            system = self._system_tables(samples)
            tables = batch.tables + scalars.tables + system
            if tables or batch.spans or log or batch.notes:
                self._outbox.add(
                    Chunk(tables + batch.spans, log, {**self._rows.cursor, **self._scalars.cursor})
                )
            if self._onlooker:
                if was_one and experiments.are_apart:
                    self._onlooker.set_experiments_apart()
                self._onlooker.see(watched + system, batch.notes)
            if self._outbox.durable:
                self._rows.remove_finished()
            samples, log = [], []
        experiments.end_blocks(outcome or ledger.status.outcome)
        if outcome:
            if self._onlooker:
                self._onlooker.conclude(outcome)
            ledger.end(outcome)
        ledger.status.chunk_count, ledger.status.heartbeat_at = self._outbox.count, time.time()
        children = experiments.end_seal(self._outbox.count, oldest)
        return dataclasses.replace(self._save(), children=children)

    def _note_summaries(self, note: dict[str, Any]) -> None:
        if note["kind"] == "summaries":
            self._writers.add(note)
        elif note["kind"] in ("join", "block_begin") and "summary_dir" in note["settings"]:
            self._writers.name(note["settings"]["summary_dir"])

    def _read_scalars(self, outcome: Outcome | None, rows_read_at: float) -> Scalars:
        ledger, status = self._ledger, self._ledger.status
        root = ledger.info.summary_dir = self._writers.root(ledger.info.summary_dir)
        if root is None or status.outcome:
            return Scalars()
        until = status.heartbeat_at if outcome and outcome.state == "lost" else math.inf
        owners = self._experiments.summary_owners(math.inf if outcome else rows_read_at)
        search = Search(
            root, status.started_at, until, min(status.ranks, default=0), outcome is not None, owners
        )
        try:
            scalars = self._scalars.read(search)
        except Exception as error:  # the rows in hand must still reach their chunk
            ledger.warn("summaries", f"the scalars in {root} are not read: {describe_error(error)}")
            return Scalars()
        if scalars is None and outcome:
            ledger.warn("summaries", f"the last scalars in {root} could not be read in time")
        return scalars or Scalars()

    def _system_tables(self, samples: list[Sample]) -> list[Table]:
        tables: dict[tuple[str, ...], Table] = {}
        for at, values in samples:
            empty = Table(SYSTEM, None, array("q"), array("d"), {name: array("d") for name in values})
            table = tables.setdefault(tuple(values), empty)
            self._ledger.add_sample(values)
            table.steps.append(self._ledger.step_at(at))
            table.times.append(at)
            for name, value in values.items():
                table.columns[name].append(value)
        return list(tables.values())

    def _save(self) -> Shipment:
        """Keeps in the spool what ``mldiag sync`` would need if we died now."""
        status, info = self._ledger.snapshot()
        spool = self._spool
        for path, data in (
            (spool.info, encode(info)),
            (spool.log_tail, self._log_tail),
            (spool.status, encode(status)),
        ):
            if data and self._saved.get(path) != data:
                with contextlib.suppress(OSError):
                    write_bytes(path, data)
                    self._saved[path] = data
        return Shipment(status, info, self._log_tail)
