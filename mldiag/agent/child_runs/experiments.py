"""Groups a job's blocks into experiments, and passes each row to the state of the run that it belongs to."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import time
from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mldiag.agent.child_runs import sweeps
from mldiag.agent.child_runs.blocks import BlockRecord
from mldiag.agent.child_runs.experiment import Experiment
from mldiag.agent.child_runs.statuses import ChildRun, ChildRuns
from mldiag.agent.collect.detected_config import DetectedConfig
from mldiag.agent.collect.tfevents_owners import EventFileOwners
from mldiag.agent.run_state import RunState
from mldiag.agent.spool import Spool
from mldiag.agent.system.host import is_alive
from mldiag.model import names
from mldiag.model.config_sources import BLOCK
from mldiag.model.states import Outcome
from mldiag.model.user_texts import tags_in
from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Status, decode, encode

_FOLDER = "experiments"
_SECONDS_FOR_A_RANK = 60.0  # how long a block without steps may still turn out to be a rank
_SECONDS_OF_GRACE = 2.0  # a process that dies with its task takes the task's outcome
_NOTES_OF_STEPS = ("untimed_step", "step_note", "step_source")


@dataclasses.dataclass
class _BlockRows:
    """The notes and tables that belong to one block or experiment."""

    notes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    spans: list[Table] = dataclasses.field(default_factory=list)
    tables: list[Table] = dataclasses.field(default_factory=list)

    def extend(self, other: _BlockRows) -> None:
        self.notes += other.notes
        self.spans += other.spans
        self.tables += other.tables


class ExperimentTracker:
    """Builds the tree of a task's experiments from the job's notes and rows.

    A seal calls ``begin_seal``, then ``add_notes`` and ``add_rows`` for each batch, and then ``end_seal``.
    """

    def __init__(self, spool: Spool, state: RunState) -> None:
        self._folder, self._state = spool.path / _FOLDER, state
        self._task = Experiment(None, state)
        job = spool.job()
        self._name_is_given = "name" in job.given
        self._task_tags = tags_in(job.settings.tags)
        self._task_name = state.status.name  # before any block has changed it
        self._config = DetectedConfig(spool.path, job.config_layers, state.masker)
        self._has_new_config = False
        self._blocks: dict[str, BlockRecord] = {}
        self._open: dict[str, BlockRecord] = {}
        self._waiting: dict[str, _BlockRows] = {}  # of the blocks that have no experiment yet
        self._of_block: dict[str | None, Experiment] = {None: self._task}
        self._alike: dict[tuple[Experiment, str], set[Experiment]] = defaultdict(set)  # by name and config
        self._rank_pids: set[int] = set()  # the processes that are known to be ranks
        self._unsaved: set[Experiment] = set()
        self._undecided: set[Experiment] = set()  # those with several inner ones that are no sweep so far
        self._first_chunk = 0
        self._children = ChildRuns(state, self._config)
        self._restore()

    @property
    def has_separate_losses(self) -> bool:
        """Whether the task has trials or child runs, whose losses its own checks do not see."""
        return self._children.has_watched or bool(self._state.status.children)

    def begin_seal(self, chunk_count: int) -> None:
        """Finds dead processes first, so that all they wrote is read before their blocks are ended."""
        self._first_chunk = chunk_count
        self._find_dead_processes()

    def add_notes(self, notes: Sequence[dict[str, Any]]) -> None:
        self._add_config(notes)
        for note in sorted(notes, key=lambda note: note["kind"] != "block_begin"):
            if note["kind"] == "block_begin":
                self._state.join(None, note["settings"])
            if note["kind"].startswith("block_") or (note["kind"] == "summaries" and note["block"]):
                self._block(note["block"]).add_note(note)
                self._mark_changed(note["block"])
                if self._blocks[note["block"]].is_distributed:
                    self._rank_pids.add(self._blocks[note["block"]].pid)
            elif note["kind"] in _NOTES_OF_STEPS and note["block"] and note["block"] not in self._of_block:
                self._block(note["block"])
                self._waiting[note["block"]].notes.append(note)
            elif note["kind"] in _NOTES_OF_STEPS:
                self._apply_rows(self._of_block.get(note["block"], self._task), _BlockRows(notes=[note]))
            elif note["kind"] == "tracker_run":
                self._state.add_note(note)
                if note["block"] in self._of_block and note["block"]:
                    self._apply_rows(self._of_block[note["block"]], _BlockRows(notes=[note]))
                elif note["block"]:
                    self._block(note["block"])
                    self._waiting[note["block"]].notes.append(note)
            else:
                self._state.add_note(note)

    def _add_config(self, notes: Sequence[dict[str, Any]]) -> None:
        """Keeps detected config apart from the blocks' own, by which a restart is recognized."""
        self._has_new_config |= self._config.mask_again()
        for note in sorted(notes, key=lambda note: note.get("time", 0.0)):
            if note["kind"] in ("config", "trainer", "join"):  # the last is from an earlier version's spool
                self._config.add_note({**note, "source": BLOCK} if note["kind"] == "join" else note)
                self._mark_changed(note.get("block"))
                self._has_new_config = True
            elif note["kind"] == "block_config":
                self._has_new_config = True

    def add_rows(
        self, tables: list[Table], spans: list[Table], final: bool
    ) -> tuple[list[Table], list[Table]]:
        """Returns the tables for the task's health checks, and corrections to store with the batch."""
        rows: dict[str | None, _BlockRows] = defaultdict(_BlockRows)
        for table in spans:
            rows[table.block].spans.append(table)
        for table in tables:
            rows[table.block].tables.append(table)
            if table.block:
                block = self._block(table.block)
                before = (block.has_trained, bool(block.step_ranges))
                block.add_table(table)
                # The config of the run that trains comes before that of the others.
                self._has_new_config |= before != (block.has_trained, bool(block.step_ranges))
        for block_id, earlier in self._waiting.items():
            earlier.extend(rows.pop(block_id, _BlockRows()))
        rows.update(self._place_waiting(final))
        of_experiments: dict[Experiment, _BlockRows] = defaultdict(_BlockRows, {self._task: _BlockRows()})
        for of_block, found in rows.items():
            of_experiments[self._of_block.get(of_block, self._task)].extend(found)
            self._mark_changed(of_block)
        watched = []
        for experiment, found in of_experiments.items():
            self._apply_rows(experiment, found)
            watched += self._children.watch(experiment, found.tables)
        return watched, [table for each in list(self._unsaved) for table in self._renumber(each)]

    def event_file_owners(self, as_of: float) -> EventFileOwners:
        return EventFileOwners(self._blocks.values(), as_of)

    def end_blocks(self, task: Outcome | None) -> None:
        """Ends the blocks whose process has died, or all open ones if the task has ended."""
        now = time.time()
        for block in list(self._open.values()):
            died_earlier = block.missed_at is not None and now - block.missed_at > _SECONDS_OF_GRACE
            if block.outcome is None and (died_earlier or task):
                block.end_with(None if died_earlier else task, now)
                self._mark_changed(block.id)
            if block.outcome:
                del self._open[block.id]
        self._update_tree()

    def end_seal(self, chunk_count: int, oldest_line: float | None) -> tuple[ChildRun, ...]:
        """Returns the child runs. ``oldest_line`` is the time of this seal's first output or sample."""
        children = self._children.snapshots(self._task, chunk_count, oldest_line)
        self._unsaved |= self._children.take_changed()
        self.save()
        return children

    def _block(self, block_id: str) -> BlockRecord:
        if block_id not in self._blocks:
            if not self._blocks:
                self._task_name = self._state.status.name
            self._blocks[block_id] = self._open[block_id] = BlockRecord(block_id, self._first_chunk)
            self._waiting[block_id] = _BlockRows()
        return self._blocks[block_id]

    def _mark_changed(self, block_id: str | None) -> None:
        if self._blocks and block_id in self._of_block:
            experiment = self._of_block[block_id]
            self._unsaved.update(experiment.with_enclosing())
            self._children.mark_changed(experiment.run_owner)

    def _find_dead_processes(self) -> None:
        silent = [block for block in self._open.values() if block.pid and not block.outcome]
        dead = {pid for pid in {block.pid for block in silent} if not is_alive(pid)}
        for block in silent:
            block.missed_at = (block.missed_at or time.time()) if block.pid in dead else None

    def _place_waiting(self, final: bool) -> dict[str | None, _BlockRows]:
        """Assigns waiting blocks to experiments, oldest first, and returns their rows so far."""
        placed: dict[str | None, _BlockRows] = {}
        if self._waiting:
            self._find_dead_processes()  # a restart may have followed a death since the seal began
        blocks = sorted((self._blocks[each] for each in self._waiting), key=lambda b: b.began_at or 0.0)
        due = {block.id for block in blocks if final or not self._has_to_wait(block)}
        for block in reversed(blocks):
            if block.id in due and block.outer:
                due.add(block.outer)
        for block in (block for block in blocks if block.id in due):
            placed[block.id] = self._waiting.pop(block.id)
            # A block whose first note is lost, for example to a full disk, stays part of the task.
            self._of_block[block.id] = self._task if block.began_at is None else self._place(block)
        self._has_new_config |= bool(placed)
        self._update_tree()
        return placed

    def _update_tree(self) -> None:
        """Finds the new sweeps, and gives the task the name and config of what is still a part of it."""
        for outer in sorted(self._undecided, key=lambda each: each.path):
            if sweeps.is_sweep([inner.all_blocks for inner in outer.inner]):
                outer.make_sweep()
                self._undecided.remove(outer)
                self._children.has_watched = self._has_new_config = True
                for each in (*outer.with_enclosing(), *outer.inner):
                    self._unsaved.add(each)
                    self._children.mark_changed(each.run_owner)
            else:
                outer.put_training_first()
        if self._blocks:
            self._name_task()
        if self._has_new_config:
            info, self._has_new_config = self._state.info, False
            info.config, info.config_sources = self._task.config(self._config)

    def _has_to_wait(self, block: BlockRecord) -> bool:
        """Tells whether it is too early to know if the block is a parallel trial or a rank of one job."""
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

    def _place(self, block: BlockRecord) -> Experiment:
        outer = self._enclosing(block)
        experiment = self._restarted(outer, block)
        if experiment is None and block.is_distributed:
            experiment = next((each for each in outer.inner if each.is_missing_rank(block)), None)
        if experiment is None:
            experiment = outer.add_inner(self._state.for_experiment(self._children.first_status(block)))
            if len(outer.inner) > 1 and not outer.is_sweep:
                self._undecided.add(outer)
            for each in (*outer.with_enclosing(), experiment):
                self._unsaved.add(each)
                self._children.mark_changed(each.run_owner)
        experiment.blocks.append(block)
        self._alike[outer, block.arguments].add(experiment)
        return experiment

    def _enclosing(self, block: BlockRecord) -> Experiment:
        outer = self._blocks.get(block.outer or "")
        while outer:
            # A pool's worker outlives the block that started it, and Lightning's rank 0 starts the others.
            is_over = outer.ended_at is not None and outer.ended_at < (block.began_at or 0.0)
            is_peer = block.is_distributed and (outer.group == block.group and outer.rank != block.rank)
            if outer.id in self._of_block and not (is_over or is_peer):
                return self._of_block[outer.id]
            outer = self._blocks.get(outer.outer or "")
        return self._task

    def _restarted(self, outer: Experiment, block: BlockRecord) -> Experiment | None:
        alike = self._alike[outer, block.arguments]
        # If several experiments share a name and config, those cannot identify a restart.
        for experiment in alike if len(alike) == 1 else ():
            for earlier in experiment.blocks:
                if earlier.is_restarted_by(block):
                    earlier.is_replaced = True
                    return experiment
        return None

    def _name_task(self) -> None:
        """Gives the task the name and tags of the blocks that are part of its own run."""
        state = self._state
        state.status.name, state.status.tags = self._task_name, self._task.tags(self._task_tags)
        for part in list(self._task.with_nested())[1:]:
            name = None if self._name_is_given else part.lead_block.name
            state.join(name, {})

    def _apply_rows(self, experiment: Experiment, rows: _BlockRows) -> None:
        for state in experiment.states_to_update():
            for note in rows.notes:
                state.add_note(note)
            state.add_corrections(rows.spans)
            state.add_tables(rows.tables)
        status = self._state.status  # requests for profiles go to the task's ranks
        recorded = (table for table in rows.tables if table.group not in names.OUTPUT_GROUPS)
        if ranks := {table.rank or 0 for table in recorded}.difference(status.ranks):
            status.ranks = sorted({*status.ranks, *ranks})

    def _renumber(self, experiment: Experiment) -> list[Table]:
        """Returns corrections to the steps of an experiment that has ended.

        A first block that has become a child run starts at 0, and an evaluation follows its training.
        """
        if not experiment.blocks or experiment.is_renumbered or experiment.outcome is None:
            return []
        is_child, blocks = experiment.is_child, experiment.blocks
        tables = [] if is_child else [table for block in blocks for table in block.move_after_training()]
        experiment.is_renumbered = is_child or bool(tables)
        for block in blocks if is_child and blocks == experiment.current_blocks else ():
            moved = (name for name, lowest in block.lowest_steps.items() if lowest >= block.first_step)
            if columns := {name: array("d", [-block.first_step]) for name in moved}:
                at = array("d", [block.heard_at])
                tables.append(Table(names.MOVED, block.rank, array("q", [0]), at, columns, block.id))
        if tables:
            self._apply_rows(experiment, _BlockRows(spans=tables))
        return tables

    def save(self) -> None:
        """Saves a file for each changed experiment to the spool, for ``mldiag sync``."""
        self._config.save()
        for experiment in list(self._unsaved) if self._blocks else ():
            fields = {
                "blocks": [dataclasses.asdict(block) for block in experiment.blocks],
                "statuses": [encode(state.status).decode() for state in experiment.states],
                "facts": [experiment.run_id, experiment.chunk_count, experiment.is_renumbered],
                "is_sweep": experiment.is_sweep,
            }
            self._write(".".join(map(str, (0, *experiment.path))), fields)
        if self._blocks:
            waiting = [dataclasses.asdict(self._blocks[each]) for each in self._waiting]
            self._write("task", {"own": [self._task_name], "waiting": waiting})
        self._unsaved.clear()

    def _write(self, name: str, fields: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            write_bytes(self._folder / f"{name}.json", json.dumps(fields).encode())

    def _restore(self) -> None:
        found = {tuple(map(int, p.stem.split(".")[1:])): p for p in self._folder.glob("0*.json")}
        restored: dict[tuple[int, ...], Experiment] = {(): self._task}
        are_sweeps: dict[tuple[int, ...], bool] = {}
        for path in sorted(found):
            fields = json.loads(found[path].read_bytes())
            are_sweeps[path] = fields.get("is_sweep", True)  # in an earlier version, any siblings were one
            states = [
                self._state.for_experiment(decode(Status, text.encode())) for text in fields["statuses"]
            ]
            if not path:
                self._task.states[:0] = states[:-1]
            elif outer := restored.get(path[:-1]):
                experiment = restored[path] = Experiment(outer, states[-1])
                outer.inner.append(experiment)
                experiment.states = states
                experiment.blocks = list(map(BlockRecord.from_json, fields["blocks"]))
                experiment.run_id, experiment.chunk_count, experiment.is_renumbered = fields["facts"]
                self._blocks |= {block.id: block for block in experiment.blocks}
                for block in experiment.blocks:
                    self._of_block[block.id] = experiment
                    self._alike[outer, block.arguments].add(experiment)
        for path, experiment in restored.items():
            experiment.is_sweep = len(experiment.inner) > 1 and are_sweeps.get(path, True)
            if len(experiment.inner) > 1 and not experiment.is_sweep:
                self._undecided.add(experiment)
        with contextlib.suppress(FileNotFoundError):
            fields = json.loads((self._folder / "task.json").read_bytes())
            self._task_name = fields["own"][0]
            for block in map(BlockRecord.from_json, fields["waiting"]):
                if self._blocks.setdefault(block.id, block) is block:
                    self._waiting[block.id] = _BlockRows()
        self._open = dict(self._blocks)
        self._children.restore(restored.values())
