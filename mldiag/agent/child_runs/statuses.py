"""Makes the statuses of a task's child runs from its experiments, and watches their losses."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterable
from typing import NamedTuple

from mldiag.agent.child_runs.blocks import BlockRecord
from mldiag.agent.child_runs.experiment import Experiment
from mldiag.agent.collect.detected_config import DetectedConfig
from mldiag.agent.run_state import MAX_ERROR_LENGTH, RunState
from mldiag.analysis.health.losses import Losses
from mldiag.model import alerts
from mldiag.model.identity import child_run_id
from mldiag.model.names import TIMING_GROUPS
from mldiag.model.states import describe_outcome
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Event, Info, Status

_OUTPUT_LAG = 1.0  # a line is stamped when the agent gets it
_MOST_ALERTS_PRINTED = 10


class ChildRun(NamedTuple):
    """A child run as the store should hold it. A child that has not changed stays the same object."""

    status: Status
    info: Info


class ChildRuns:
    """Builds the records of the experiments that are child runs, and checks their losses."""

    def __init__(self, task: RunState, config: DetectedConfig) -> None:
        self._task, self._config = task, config
        self._snapshots: dict[Experiment, ChildRun] = {}
        self._touched: set[Experiment] = set()  # those with data in this seal's chunks
        self._changed: set[Experiment] = set()
        self._recent: set[Experiment] = set()  # those that run, or ended in the last seal
        self._losses: dict[Experiment, Losses] = {}
        self._alerts_printed = 0
        self.has_watched = False

    def first_status(self, block: BlockRecord) -> Status:
        task, began_at = self._task.status, block.began_at or block.heard_at
        names = (task.writer, task.run_id, task.name, task.attempt, task.host)
        return Status(*names, began_at, began_at, task.stale_after, task.task, task.try_number)

    def mark_changed(self, experiment: Experiment) -> None:
        """Notes that this seal's chunks hold data of the experiment."""
        if experiment.is_child:
            self._touched.add(experiment)

    def restore(self, experiments: Iterable[Experiment]) -> None:
        self._recent = {each for each in experiments if each.is_child}

    def take_changed(self) -> set[Experiment]:
        changed, self._changed = self._changed, set()
        return changed

    def watch(self, experiment: Experiment, tables: list[Table]) -> list[Table]:
        """Checks an experiment's losses, and returns the tables that the task's own checks should see.

        A trial that diverges is not a failure of the task, and no reason to stop the other trials.
        """
        parts = list(experiment.with_enclosing())
        leads = ((each, each.lead_block) for each in parts if each.blocks)
        trial = next((each for each, block in leads if block.trial and not block.is_tracker_run), None)
        subject = parts[-1] if parts[-1].is_child else trial
        if subject is None:
            return tables
        self.has_watched = True
        losses = self._losses.setdefault(subject, Losses())
        for table in sorted(tables, key=lambda table: table.times[0]):
            for event in () if table.group in TIMING_GROUPS else losses.add(table):
                self._alert(subject, event)
        return [table for table in tables if table.group in TIMING_GROUPS]

    def _alert(self, experiment: Experiment, event: Event) -> None:
        experiment.states[-1].event(event.kind, event.message, event.time, event.rank)
        if event.kind == alerts.NON_FINITE and self._alerts_printed < _MOST_ALERTS_PRINTED:
            self._alerts_printed += 1
            name = experiment.name(self._task.status.name)
            self._task.warn(f"diverged {name}", f"in {name}, {event.message}; the task goes on", event.time)

    def snapshots(
        self, root: Experiment, chunk_count: int, oldest_line: float | None
    ) -> tuple[ChildRun, ...]:
        """Returns all children, oldest first, and lists them in the task's status."""
        task = self._task.status
        due = set(self._touched)
        for experiment in self._recent:
            known = self._snapshots.get(experiment)
            ended_at = known and known.status.ended_at
            has_late_output = ended_at and oldest_line and oldest_line < ended_at + _OUTPUT_LAG
            if experiment.outcome is None or has_late_output:
                self._touched.add(experiment)
            if known is None or experiment in self._touched:
                due.add(experiment)
        if due:
            info = self._task.snapshot()[1]
            for experiment in due:
                if experiment in self._touched:
                    experiment.chunk_count = chunk_count
                self._snapshots[experiment] = self._snapshot(experiment, info)
            by_start = sorted(self._snapshots.items(), key=lambda pair: pair[1].status.started_at)
            self._snapshots = dict(by_start)
            task.children = [child.status.run_id for child in self._snapshots.values()]
            task.blocks = [block for child in self._snapshots.values() for block in child.status.blocks]
        self._changed |= due
        self._recent, self._touched = due, set()
        return tuple(self._snapshots.values())

    def _snapshot(self, experiment: Experiment, of_task: Info) -> ChildRun:
        task, state, outcome = self._task.status, experiment.states[-1], experiment.outcome
        blocks = [block for part in experiment.with_nested() for block in part.blocks]
        if experiment.run_id is None:
            # The hosts of a distributed job must arrive at the same id, and any others at different ones.
            writer = None if any(block.is_distributed for block in blocks) else task.writer
            experiment.run_id = child_run_id(task.run_id, task.attempt, experiment.path, writer)
        state.info = Info(environment={"devices": of_task.environment.get("devices")})
        status = state.snapshot()[0]
        status.run_id, status.parent, status.parent_name = experiment.run_id, task.run_id, task.name
        status.name, status.blocks = experiment.name(task.name), [block.id for block in blocks]
        status.tags = experiment.tags(task.tags)
        status.first_chunk = min(block.first_chunk for block in blocks)
        status.chunk_count, status.heartbeat_at = experiment.chunk_count, time.time()
        status.goals = {n: goal for b in blocks if b.trial for n, goal in b.trial["goals"].items()}
        status.events = [Event("started", status.started_at, f"started on {task.host}"), *status.events]
        if outcome:
            error = outcome.error and outcome.error[:MAX_ERROR_LENGTH]
            status.outcome = dataclasses.replace(outcome, error=error)
            status.ended_at = status.heartbeat_at = max(b.ended_at or 0.0 for b in experiment.current_blocks)
            status.events.append(Event("ended", status.ended_at, describe_outcome(status.outcome)))
        config, sources = experiment.config(self._config)
        info = Info(config, of_task.environment, task_url=of_task.task_url, peak_tflops=of_task.peak_tflops)
        info.config_sources = sources
        self._task.sampled.update_child(status, info)
        state.status.rank_times = status.rank_times  # which is saved, for an agent that resumes
        return ChildRun(status, info)
