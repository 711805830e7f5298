"""What the agent knows of one block: an ``mldiag.run()`` or a trial, in one process of the job."""

from __future__ import annotations

import json
import math
from array import array
from dataclasses import dataclass, field
from typing import Any

from mldiag.model.names import (
    METRIC_GROUPS,
    MOVED,
    OUTPUT_GROUPS,
    STEP_TIME,
    TIMING_GROUPS,
    is_held_out,
    is_loss,
)
from mldiag.model.placement import ASSUMED, OF_PROCESS
from mldiag.model.states import VANISHED, Outcome
from mldiag.store.formats.chunk import Table

_MOST_RANGES = 500


@dataclass
class BlockRecord:
    """The agent's record of one block. Its fields are saved in the spool."""

    id: str
    first_chunk: int
    heard_at: float = 0.0  # the time of its last row or note
    began_at: float | None = None  # None while only its later notes have been read
    outer: str | None = None
    pid: int = 0
    name: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    trial: dict[str, Any] | None = None  # the trial's description, from a framework hook
    rank: int = 0
    group: str | None = None  # the same for the ranks of one distributed job
    certainty: int = ASSUMED
    has_steps: bool = False
    first_step: int = 0  # above 0 if it continued the step count of the enclosing run
    lowest_steps: dict[str, int] = field(default_factory=dict)  # of each series, in that case
    summaries: list[list[str]] = field(default_factory=list)  # the folder and mark of its event writers
    outcome: Outcome | None = None
    ended_at: float | None = None
    missed_at: float | None = None  # when its process was first found dead
    is_replaced: bool = False  # by a restart
    is_tracker_run: bool = False  # the next fields are only kept for one
    has_trained: bool = False  # it has made steps, or logged a curve of a training loss
    step_ranges: dict[str, list[int]] = field(default_factory=dict)  # each metric's lowest and highest
    tags: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> BlockRecord:
        return cls(**{**fields, "outcome": fields["outcome"] and Outcome(**fields["outcome"])})

    @property
    def arguments(self) -> str:
        """The block's name and config as text, for recognizing a restart."""
        return json.dumps([self.name, self.config], sort_keys=True)

    @property
    def is_distributed(self) -> bool:
        """Whether it is a rank of a distributed job. A scheduler's task number alone does not make it one."""
        runs_alone = bool(self.trial and self.trial["alone"]) and self.certainty < OF_PROCESS
        return self.group is not None and not runs_alone

    @property
    def may_join_a_group(self) -> bool:
        """Whether it may yet become a rank, since scripts often set up their group inside the block."""
        return self.group is None and not (self.has_steps or self.outcome or self.missed_at)

    def add_note(self, note: dict[str, Any]) -> None:
        kind = note["kind"]
        self.heard_at = max(self.heard_at, note.get("time", 0.0))
        if kind == "block_begin":
            self.began_at, self.outer, self.pid = note["time"], note["outer"], note["pid"]
            self.name, self.trial, self.first_step = note["name"], note["trial"], note["first_step"]
            self.config = {**note["config"], **self.config}
            self.is_tracker_run, self.tags = note.get("is_tracker_run", False), note.get("tags", [])
        elif kind == "block_rank" and note["pid"] == self.pid:  # and not a process that it has started
            self.rank, self.group, self.certainty = note["rank"], note["group"], note["certainty"]
        elif kind == "block_config":
            self.config = {**self.config, **note["config"]}
        elif kind == "summaries":
            self.summaries.append([note["folder"], note["mark"]])
        elif kind == "block_end":
            self.outcome, self.ended_at, self.missed_at = Outcome(**note["outcome"]), note["time"], None

    def add_table(self, table: Table) -> None:
        self.heard_at = max(self.heard_at, table.times[-1])
        self.has_steps = self.has_steps or table.group in TIMING_GROUPS
        if self.first_step and table.group not in OUTPUT_GROUPS:
            lowest = min(table.steps)
            for name in table.columns:
                self.lowest_steps[name] = min(lowest, self.lowest_steps.get(name, lowest))
        if self.is_tracker_run:
            self._look_for_training(table)

    def _look_for_training(self, table: Table) -> None:
        lowest, highest = min(table.steps), max(table.steps)
        if table.group in TIMING_GROUPS and STEP_TIME in table.columns:
            self.has_trained = True
        for name in table.columns if table.group in METRIC_GROUPS else ():
            if name in self.step_ranges or len(self.step_ranges) < _MOST_RANGES:
                low, high = self.step_ranges.get(name, (lowest, highest))
                low, high = self.step_ranges[name] = [min(low, lowest), max(high, highest)]
                if not self.has_trained and table.group not in OUTPUT_GROUPS and is_loss(name):
                    # A trial that diverges at once must not be taken for the task, and stop the others.
                    is_curve = low < high or not all(map(math.isfinite, table.columns[name]))
                    self.has_trained = is_curve and not is_held_out(name)

    def move_after_training(self) -> list[Table]:
        """Returns corrections that put an evaluation's values at the last step of the training before it."""
        by = self.trial.get("follows_step", 0) if self.trial and not self.has_trained else 0
        moved = [name for name, steps in self.step_ranges.items() if by and steps == [0, 0]]
        # The first row leaves the points from before the block where they are.
        times = array("d", [self.began_at or 0.0, self.heard_at])
        columns = {name: array("d", [-by, by]) for name in moved}
        return [Table(MOVED, self.rank, array("q", [0, 0]), times, columns, self.id)] if moved else []

    def end_with(self, task: Outcome | None, now: float) -> None:
        """Ends a block that never reported its end. ``task`` is the task's outcome, if that has ended too."""
        ended_together = task is not None and (task.signal or task.state in ("cancelled", "lost"))
        self.outcome = task if ended_together else Outcome("failed", error=VANISHED)
        self.ended_at = self.heard_at if task and task.state == "lost" else self.missed_at or now

    def is_restarted_by(self, later: BlockRecord) -> bool:
        killed = self.outcome is None and self.missed_at is not None
        stopped = self.outcome is not None and self.outcome.state != "succeeded"
        # Another process may have been cancelled by its launcher. In the same process, only a failure counts.
        failed = stopped and self.outcome and (self.outcome.state == "failed" or self.pid != later.pid)
        return (
            bool(killed or failed)
            and not self.is_replaced
            and (self.trial, later.trial) == (None, None)
            and self.arguments == later.arguments
            and (self.rank == later.rank or not (self.is_distributed and later.is_distributed))
            and self.heard_at <= (later.began_at or 0.0)
        )
