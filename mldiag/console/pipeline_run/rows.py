"""Turns a pipeline run's tasks into the rows of its timeline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mldiag.analysis.pipelines.instances import by_task, in_order
from mldiag.analysis.pipelines.values import PipelineRun, PipelineTask, TaskTry
from mldiag.console.pipeline_run.axis import TimeAxis

PHASES = {
    "queue": "Queueing",
    "startup": "Start-up",
    "training": "Training",
    "closing": "After the last step",
    "work": "No steps",
}
_MOST_UNFOLDED = 8  # instances of one task
_MOST_KEPT_OUT = 4  # of a folded task's instances, because they need attention
_LEAST_WIDTH = 0.3  # percent


class Bar(NamedTuple):
    """One phase of a try. Its place and width are percentages."""

    phase: str
    left: float
    width: float
    seconds: float


@dataclass(frozen=True)
class TaskRows:
    """The instances of one task. Those in ``folded`` are shown on request."""

    name: str
    instances: list[PipelineTask]
    is_other: bool  # whether it is another operator's task
    shown: list[PipelineTask]
    folded: list[PipelineTask]


class Timeline:
    """A pipeline run's rows and bars, as of ``now``."""

    def __init__(self, found: PipelineRun, now: float) -> None:
        self._now, tasks = now, in_order([*found.tasks, *found.other_tasks])
        self.axis = TimeAxis((each.queued_at, self._end(each)) for task in tasks for each in task.tries)
        concerned = list(dict.fromkeys(at for concern in found.attention for at in concern.tasks[:2]))
        urgent = [found.tasks[at] for at in concerned]
        others = {task.task for task in found.other_tasks}.difference(task.task for task in found.tasks)
        self.rows = [_rows(name, each, name in others, urgent) for name, each in by_task(tasks).items()]
        seen = {bar.phase for task in found.tasks for each in task.tries for bar in self.bars(each)}
        self.phases = {phase: title for phase, title in PHASES.items() if phase in seen}

    def bars(self, of: TaskTry) -> list[Bar]:
        """Returns a try's phases. The last is never too narrow to see."""
        spans = list(self._phases(of)) or [("work", of.queued_at, of.queued_at)]
        places = [
            (phase, self.axis.place(start), self.axis.place(end), end - start) for phase, start, end in spans
        ]
        return [
            Bar(phase, min(left, 100 - _LEAST_WIDTH), round(max(right - left, _LEAST_WIDTH), 2), seconds)
            for phase, left, right, seconds in places
            if right - left >= _LEAST_WIDTH / 3 or phase in ("training", "work") or len(places) == 1
        ]

    def end_of(self, of: TaskTry) -> float:
        return self.axis.place(self._end(of))

    def start_of(self, tasks: Sequence[PipelineTask]) -> float:
        return min((self.axis.place(each.queued_at) for task in tasks for each in task.tries), default=0.0)

    def _end(self, of: TaskTry) -> float:
        return max(of.ended_at or self._now, of.queued_at)

    def _phases(self, of: TaskTry) -> Iterator[tuple[str, float, float]]:
        end = self._end(of)
        ends = [("queue", of.started_at or end), ("work", end)]
        if of.training_from:
            ends[1:] = [("startup", of.training_from), ("training", of.training_to or end), ("closing", end)]
        reached = of.queued_at
        for phase, until in ends:
            if (until := min(until, end)) > reached:  # hosts' clocks differ
                yield phase, reached, until
                reached = until


def _rows(
    name: str, instances: list[PipelineTask], is_other: bool, urgent: Sequence[PipelineTask]
) -> TaskRows:
    if len(instances) <= (1 if is_other else _MOST_UNFOLDED):
        return TaskRows(name, instances, is_other, instances, [])
    kept = {id(task) for task in [each for each in urgent if each.task == name][:_MOST_KEPT_OUT]}
    shown, folded = ([task for task in instances if (id(task) in kept) == wanted] for wanted in (True, False))
    return TaskRows(name, instances, is_other, shown, folded)
