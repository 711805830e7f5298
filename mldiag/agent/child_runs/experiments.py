"""Sorts a job's blocks into experiments, and hands each row to the ledgers of the run that it belongs to."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from mldiag.agent.child_runs.blocks import Block
from mldiag.agent.child_runs.experiment import Experiment
from mldiag.agent.child_runs.statuses import Child, Children
from mldiag.agent.collect.tfevents_owners import SummaryOwners
from mldiag.agent.run_state import RunState
from mldiag.agent.spool import Spool
from mldiag.agent.system.host import is_alive
from mldiag.model import names
from mldiag.model.states import Outcome
from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Status, decode, encode

_FOLDER = "experiments"
_SECONDS_FOR_A_RANK = 60.0  # how long a block without steps may still turn out to be one
_SECONDS_OF_GRACE = 2.0  # a process that dies with its task takes the task's outcome
_NOTES_OF_STEPS = ("untimed_step", "step_note")


@dataclasses.dataclass
class _Rows:
    notes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    spans: list[Table] = dataclasses.field(default_factory=list)
    tables: list[Table] = dataclasses.field(default_factory=list)


class Experiments:
    """A seal calls ``begin_seal``, ``add_notes`` and ``add_rows`` for each batch, and ``end_seal``."""

    def __init__(self, spool: Spool, ledger: RunState) -> None:
        self._folder, self._ledger = spool.path / _FOLDER, ledger
        self._task = Experiment(None, ledger)
        self._name_is_given = "name" in spool.job().given
        self._own: tuple[str, dict[str, Any]] = ledger.status.name, ledger.info.config  # without any block's
        self._blocks: dict[str, Block] = {}
        self._open: dict[str, Block] = {}
        self._waiting: dict[str, _Rows] = {}  # of the blocks that have no experiment yet
        self._of_block: dict[str | None, Experiment] = {None: self._task}
        self._alike: dict[tuple[Experiment, str], set[Experiment]] = defaultdict(set)  # by name and config
        self._rank_pids: set[int] = set()  # the processes that are known to be ranks
        self._unsaved: set[Experiment] = set()
        self._first_chunk = 0
        self._children = Children(ledger)
        self._restore()

    @property
    def are_apart(self) -> bool:
        """Whether any rows have been kept from the task's own health checks."""
        return self._children.has_watched or bool(self._ledger.status.children)

    def begin_seal(self, chunk_count: int) -> None:
        """Looks for dead processes first, so that all they wrote is read before they are given up."""
        self._first_chunk = chunk_count
        self._look_for_dead()

    def add_notes(self, notes: Iterable[dict[str, Any]]) -> None:
        for note in sorted(notes, key=lambda note: note["kind"] != "block_begin"):
            if note["kind"] == "block_begin":
                self._ledger.add_note(
                    {"kind": "join", "name": None, "config": {}, "settings": note["settings"]}
                )
            if note["kind"].startswith("block_") or (note["kind"] == "summaries" and note["block"]):
                self._block(note["block"]).add_note(note)
                self._touch(note["block"])
                if self._blocks[note["block"]].is_distributed:
                    self._rank_pids.add(self._blocks[note["block"]].pid)
            elif note["kind"] in _NOTES_OF_STEPS and note["block"] and note["block"] not in self._of_block:
                self._block(note["block"])
                self._waiting[note["block"]].notes.append(note)
            elif note["kind"] in _NOTES_OF_STEPS:
                self._tell(self._of_block.get(note["block"], self._task), _Rows(notes=[note]))
            else:
                self._ledger.add_note(note)

    def add_rows(
        self, tables: list[Table], spans: list[Table], final: bool
    ) -> tuple[list[Table], list[Table]]:
        """Returns what the task's health is judged by, and corrections to store with the batch."""
        rows: dict[str | None, _Rows] = defaultdict(_Rows)
        for table in spans:
            rows[table.block].spans.append(table)
        for table in tables:
            rows[table.block].tables.append(table)
            if table.block:
                self._block(table.block).add_table(table)
        for block_id, earlier in self._waiting.items():
            later = rows.pop(block_id, _Rows())
            earlier.spans += later.spans
            earlier.tables += later.tables
        rows.update(self._place_waiting(final))
        of_experiments: dict[Experiment, _Rows] = defaultdict(_Rows, {self._task: _Rows()})
        for of_block, found in rows.items():
            together = of_experiments[self._of_block.get(of_block, self._task)]
            together.notes += found.notes
            together.spans += found.spans
            together.tables += found.tables
            self._touch(of_block)
        watched = []
        for experiment, found in of_experiments.items():
            self._tell(experiment, found)
            watched += self._children.watch(experiment, found.tables)
        return watched, [table for each in list(self._unsaved) for table in self._renumber(each)]

    def summary_owners(self, as_of: float) -> SummaryOwners:
        return SummaryOwners(self._blocks.values(), as_of)

    def end_blocks(self, task: Outcome | None) -> None:
        """Ends those whose process has died, or all that are open if the task has ended."""
        now = time.time()
        for block in list(self._open.values()):
            died_earlier = block.missed_at is not None and now - block.missed_at > _SECONDS_OF_GRACE
            if block.outcome is None and (died_earlier or task):
                block.end_with(None if died_earlier else task, now)
                self._touch(block.id)
            if block.outcome:
                del self._open[block.id]

    def end_seal(self, chunk_count: int, oldest_line: float | None) -> tuple[Child, ...]:
        """``oldest_line`` is the time of the first output or sample in this seal's chunks."""
        children = self._children.snapshots(self._task, self._own[1], chunk_count, oldest_line)
        self._unsaved |= self._children.take_changed()
        self.save()
        return children

    def _block(self, block_id: str) -> Block:
        if block_id not in self._blocks:
            if not self._blocks:
                self._own = self._ledger.status.name, self._ledger.info.config
            self._blocks[block_id] = self._open[block_id] = Block(block_id, self._first_chunk)
            self._waiting[block_id] = _Rows()
        return self._blocks[block_id]

    def _touch(self, block_id: str | None) -> None:
        if self._blocks and block_id in self._of_block:
            experiment = self._of_block[block_id]
            self._unsaved.update(experiment.outwards())
            self._children.touch(experiment.holder)

    def _look_for_dead(self) -> None:
        silent = [block for block in self._open.values() if block.pid and not block.outcome]
        dead = {pid for pid in {block.pid for block in silent} if not is_alive(pid)}
        for block in silent:
            block.missed_at = (block.missed_at or time.time()) if block.pid in dead else None

    def _place_waiting(self, final: bool) -> dict[str | None, _Rows]:
        """Gives blocks their experiments, in the order in which they began. Returns their rows so far."""
        placed: dict[str | None, _Rows] = {}
        if self._waiting:
            self._look_for_dead()  # a restart may have followed a death since the seal began
        blocks = sorted((self._blocks[each] for each in self._waiting), key=lambda b: b.began_at or 0.0)
        due = {block.id for block in blocks if final or not self._has_to_wait(block)}
        for block in reversed(blocks):
            if block.id in due and block.outer:
                due.add(block.outer)
        for block in (block for block in blocks if block.id in due):
            placed[block.id] = self._waiting.pop(block.id)
            # One whose first note is lost, to a full disk for one, stays part of the task.
            self._of_block[block.id] = self._task if block.began_at is None else self._place(block)
        if self._blocks:
            self._join_to_task()
        return placed

    def _has_to_wait(self, block: Block) -> bool:
        """Blocks in several processes are parallel trials, unless the processes become ranks of one job."""
        began_at = block.began_at
        if time.time() - (began_at or block.heard_at or time.time()) > _SECONDS_FOR_A_RANK:
            return False
        if began_at is None or not block.may_join_a_group:
            return began_at is None
        if block.outer in self._waiting and self._has_to_wait(self._blocks[block.outer]):
            return True
        others = (other for other in self._open.values() if other.pid != block.pid and other.may_join_a_group)
        is_first = not any(other.id in self._of_block or (other.began_at or 0) < began_at for other in others)
        return not is_first or bool(self._rank_pids and block.pid not in self._rank_pids)

    def _place(self, block: Block) -> Experiment:
        outer = self._around(block)
        experiment = self._restarted(outer, block)
        if experiment is None and block.is_distributed:
            experiment = next((each for each in outer.inner if each.lacks(block)), None)
        if experiment is None:
            experiment = outer.add_inner(self._ledger.beside(self._children.first_status(block)))
            for each in (*outer.outwards(), *(outer.inner if len(outer.inner) == 2 else [experiment])):
                self._unsaved.add(each)
                self._children.touch(each.holder)
        experiment.blocks.append(block)
        self._alike[outer, block.arguments].add(experiment)
        return experiment

    def _around(self, block: Block) -> Experiment:
        outer = self._blocks.get(block.outer or "")
        while outer:
            # A pool's worker outlives the block that started it, and Lightning's rank 0 starts the others.
            is_over = outer.ended_at is not None and outer.ended_at < (block.began_at or 0.0)
            is_peer = block.is_distributed and (outer.group == block.group and outer.rank != block.rank)
            if outer.id in self._of_block and not (is_over or is_peer):
                return self._of_block[outer.id]
            outer = self._blocks.get(outer.outer or "")
        return self._task

    def _restarted(self, outer: Experiment, block: Block) -> Experiment | None:
        alike = self._alike[outer, block.arguments]
        # Where experiments have already shared a name and config, those do not tell a restart.
        for experiment in alike if len(alike) == 1 else ():
            for earlier in experiment.blocks:
                if earlier.is_restarted_by(block):
                    earlier.is_replaced = True
                    return experiment
        return None

    def _join_to_task(self) -> None:
        ledger = self._ledger
        ledger.status.name, ledger.info.config = self._own
        for part in list(self._task.inwards())[1:]:
            name = None if self._name_is_given else part.speaker.name
            ledger.add_note({"kind": "join", "name": name, "config": part.speaker.config, "settings": {}})

    def _tell(self, experiment: Experiment, rows: _Rows) -> None:
        for ledger in experiment.ledgers_to_tell():
            for note in rows.notes:
                ledger.add_note(note)
            ledger.add_corrections(rows.spans)
            ledger.add_tables(rows.tables)
        status = self._ledger.status  # requests for profiles go to the task's ranks
        if ranks := {table.rank or 0 for table in rows.tables}.difference(status.ranks):
            status.ranks = sorted({*status.ranks, *ranks})

    def _renumber(self, experiment: Experiment) -> list[Table]:
        """A first block has gone on with the steps before it. As a child run, it counts from 0."""
        if not experiment.is_child or experiment.is_renumbered or experiment.outcome is None:
            return []
        experiment.is_renumbered, tables = True, []
        for block in experiment.blocks if experiment.blocks == experiment.current_blocks else ():
            moved = (name for name, lowest in block.lowest_steps.items() if lowest >= block.first_step)
            if columns := {name: array("d", [-block.first_step]) for name in moved}:
                at = array("d", [block.heard_at])
                tables.append(Table(names.MOVED, block.rank, array("q", [0]), at, columns, block.id))
        if tables:
            self._tell(experiment, _Rows(spans=tables))
        return tables

    def save(self) -> None:
        """Keeps in the spool what ``mldiag sync`` would need: a file for each experiment that has changed."""
        for experiment in list(self._unsaved) if self._blocks else ():
            fields = {
                "blocks": [dataclasses.asdict(block) for block in experiment.blocks],
                "statuses": [encode(ledger.status).decode() for ledger in experiment.ledgers],
                "facts": [experiment.run_id, experiment.chunk_count, experiment.is_renumbered],
            }
            self._write(".".join(map(str, (0, *experiment.path))), fields)
        if self._blocks:
            waiting = [dataclasses.asdict(self._blocks[each]) for each in self._waiting]
            self._write("task", {"own": self._own, "waiting": waiting})
        self._unsaved.clear()

    def _write(self, name: str, fields: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            write_bytes(self._folder / f"{name}.json", json.dumps(fields).encode())

    def _restore(self) -> None:
        found = {tuple(map(int, p.stem.split(".")[1:])): p for p in self._folder.glob("0*.json")}
        restored: dict[tuple[int, ...], Experiment] = {(): self._task}
        for path in sorted(found):
            fields = json.loads(found[path].read_bytes())
            ledgers = [self._ledger.beside(decode(Status, text.encode())) for text in fields["statuses"]]
            if not path:
                self._task.ledgers[:0] = ledgers[:-1]
            elif outer := restored.get(path[:-1]):
                experiment = restored[path] = Experiment(outer, ledgers[-1])
                outer.inner.append(experiment)
                experiment.ledgers, experiment.blocks = ledgers, list(map(Block.from_json, fields["blocks"]))
                experiment.run_id, experiment.chunk_count, experiment.is_renumbered = fields["facts"]
                self._blocks |= {block.id: block for block in experiment.blocks}
                for block in experiment.blocks:
                    self._of_block[block.id] = experiment
                    self._alike[outer, block.arguments].add(experiment)
        with contextlib.suppress(FileNotFoundError):
            fields = json.loads((self._folder / "task.json").read_bytes())
            self._own = tuple(fields["own"])
            for block in map(Block.from_json, fields["waiting"]):
                if self._blocks.setdefault(block.id, block) is block:
                    self._waiting[block.id] = _Rows()
        self._open = dict(self._blocks)
        self._children.restore(restored.values())
