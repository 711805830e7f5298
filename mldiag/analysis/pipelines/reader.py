"""Reads a pipeline run from the store. Asked again, it reads only what may have changed."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mldiag.analysis.pipelines.attention import concerns_of, summary_of
from mldiag.analysis.pipelines.instances import join_tasks
from mldiag.analysis.pipelines.listing import RunListing
from mldiag.analysis.pipelines.measured import Measured, measure
from mldiag.analysis.pipelines.tasks import describe_task
from mldiag.analysis.pipelines.values import PipelineRun, PipelineTask
from mldiag.model.captures import UNFINISHED
from mldiag.model.concurrency import each_of
from mldiag.model.errors import SettingError, StoreError
from mldiag.model.identity import Pipeline, Task
from mldiag.model.orchestrated import OrchestratedTask
from mldiag.model.states import INCOMPLETE, UNSUCCESSFUL
from mldiag.settings import Settings
from mldiag.store.attempts import made_steps
from mldiag.store.pipeline_runs import pipeline_run_around
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import Run
from mldiag.store.snapshot import snapshot

_LEAST_BETWEEN_MEASURES, _MEASURES_IN_A_RUN = 10.0, 10
_SETTLES_WITHIN = 60.0  # an agent may still store a trace or a verdict after the job has ended
_MORE_FOR_A_FAILURE = 3.0  # seconds beyond a reading's time, since a cause is what a user comes for
_KEPT_FOR = 3600.0  # another run's deletion or gate can change which is the last good run
_LARGE = 200  # chunks. Such runs are measured in turn, since a million steps need some hundred megabytes.


@dataclass(frozen=True)
class _Known:
    """What is kept of a run between readings. It holds no ``Run``, which would keep its chunks in memory."""

    task: PipelineTask | None = None  # None if the run is left out
    read_again_at: float = 0.0
    problems: Sequence[str] = ()
    measured: Measured = dataclasses.field(default_factory=Measured)
    stage: object = None  # in which it was measured
    measure_again_at: float = 0.0
    is_waiting: bool = False  # to be measured, since a reading ran out of time


def task_of(run: Run) -> Task:
    """Returns a run's task. Raises SettingError if it has none."""
    if run.task is None:
        raise SettingError(
            f"Run {run.id} belongs to no pipeline run: no Airflow task or KFP step started it. "
            f"`mldiag show {run.id}` describes it alone."
        )
    return run.task


def read_pipeline_run(run: Run, settings: Settings) -> PipelineRun:
    """Reads the pipeline run that any run belongs to. Raises SettingError and StoreError."""
    task = task_of(run)
    reader = PipelineRunReader(settings, task.of_pipeline, task.pipeline_run)
    reader.include(run)
    return reader.read()


class PipelineRunReader:
    """Reads one pipeline run, from any thread. Methods raise StoreError.

    ``cache`` keeps the chunks of running tasks, which are measured again and again.
    """

    def __init__(
        self, settings: Settings, pipeline: Pipeline, pipeline_run: str, cache: ChunkCache | None = None
    ) -> None:
        self._settings, self._identity, self._cache = settings, (*pipeline, pipeline_run), cache
        self._listing = RunListing(settings.store, settings.allowed_stores, Task(*pipeline, pipeline_run, ""))
        self._known: dict[str, _Known] = {}
        self._lock, self._large = threading.Lock(), threading.Lock()

    def include(self, run: Run) -> None:
        """Makes sure that one of its runs is found. The store does not list a run that was copied into it."""
        with self._lock:
            own = run.parent or run.id
            if own not in self._listing.run_ids:
                self._look()
            if own not in self._listing.run_ids:
                for each in pipeline_run_around(run, self._settings.store, self._settings.allowed_stores):
                    self._listing.add(each.store, each.id, each.writers()[-1].writer)

    def read(
        self, orchestrated: Callable[[], Sequence[OrchestratedTask]] = list, seconds: float = math.inf
    ) -> PipelineRun:
        """Returns the pipeline run. After ``seconds`` it measures no more tasks, and counts the rest."""
        with self._lock:
            self._look()
            now = time.time()
            due = [each for each in self._listing.run_ids if self._is_due(each, now)]
            deadline, at_once = time.monotonic() + seconds, not self._settings.store_is_local
            found = each_of(lambda run_id: self._read(run_id, deadline), due, at_once)
            self._known.update(zip(due, found, strict=True))
            known = list(self._known.values())
        # Asked last, so that the orchestrator is never behind the store.
        return self._assemble(known, orchestrated())

    def running(self) -> list[Run]:
        """Returns the runs that were running at the last reading, as they are now."""
        with self._lock:
            ids = [each for each, known in self._known.items() if known.task and not known.task.is_finished]
            return list(filter(None, each_of(self._listing.read, ids)))

    def _look(self) -> None:
        for run_id in self._listing.look() & self._known.keys():
            self._known[run_id] = dataclasses.replace(self._known[run_id], read_again_at=0.0)

    def _is_due(self, run_id: str, now: float) -> bool:
        return run_id not in self._known or self._known[run_id].read_again_at <= now

    def _read(self, run_id: str, deadline: float) -> _Known:
        before, now = self._known.get(run_id), time.time()
        if before and before.is_waiting and time.monotonic() > deadline:
            return before  # reading it again would only delay the measuring
        try:
            if (run := self._listing.read(run_id)) is None:
                # A pointer may be stored a moment before the first status.
                return _Known(read_again_at=now + (_SETTLES_WITHIN if before else 0.0))
            known = self._measure(run, before or _Known(), deadline)
            task = describe_task(run, known.measured)
        except StoreError as error:  # one unreadable run must not hide the others
            return dataclasses.replace(before or _Known(), problems=[str(error)], is_waiting=False)
        again = min(now + _seconds_unchanged(run, task, now), known.measure_again_at)
        return dataclasses.replace(known, task=task, read_again_at=again, problems=list(run.problems))

    def _measure(self, run: Run, before: _Known, deadline: float) -> _Known:
        stage, now = _stage(run), time.time()
        if stage == before.stage and now < before.measure_again_at:
            return before
        if time.monotonic() > deadline + _MORE_FOR_A_FAILURE * (run.state in UNSUCCESSFUL):
            return dataclasses.replace(before, measure_again_at=now, is_waiting=stage != before.stage)
        is_running, age = run.state == "running", now - run.attempts[-1].started_at
        wait = max(_LEAST_BETWEEN_MEASURES, age / _MEASURES_IN_A_RUN) if is_running else _KEPT_FOR
        is_large = sum(each.chunk_count for each in run.writers()) > _LARGE
        try:
            with self._large if is_large else contextlib.nullcontext():
                measured = measure(snapshot([run], self._cache) if is_running else run, self._settings)
        except StoreError as error:
            measured, wait = Measured(problems=[str(error)]), _LEAST_BETWEEN_MEASURES
        return _Known(measured=measured, stage=stage, measure_again_at=now + min(wait, _KEPT_FOR))

    def _assemble(self, known: Sequence[_Known], orchestrated: Sequence[OrchestratedTask]) -> PipelineRun:
        recorded = [each.task for each in known if each.task]
        configs = {
            each.task.run_id: each.measured.config
            for each in known
            if each.task and each.measured.config and not each.task.is_renamed
        }
        tasks, others = join_tasks(recorded, configs, orchestrated)
        concerns, tries = concerns_of(tasks, others), [each for task in tasks + others for each in task.tries]
        ends = [each.ended_at for each in tries if each.ended_at]
        problems = (text for each in known for text in (*each.problems, *each.measured.problems))
        refusals = [
            f"Some of its runs are stored in {store}. An administrator can add that to allowed_stores."
            for store in sorted(self._listing.refused)
        ]
        return PipelineRun(
            *self._identity,
            summary=summary_of(tasks, concerns),
            attention=concerns,
            tasks=tasks,
            other_tasks=others,
            started_at=min((each.queued_at for each in tries), default=None),
            ended_at=max(ends, default=None) if all(task.is_finished for task in tasks + others) else None,
            unmeasured=sum(each.is_waiting for each in known),
            problems=[*refusals, *dict.fromkeys(problems)],
        )


def _stage(run: Run) -> object:
    """Returns a value that changes when a run has to be measured again at once."""
    writers = run.writers(run.attempts[-1].id)
    traces = sum(capture.state == "done" for status in writers for capture in status.captures)
    ends = [(each.writer, each.outcome and each.heartbeat_at) for each in run.writers()]
    return run.state, ends, made_steps(writers), traces, run.state != "running" and len(run.children)


def _seconds_unchanged(run: Run, task: PipelineTask, now: float) -> float:
    """Returns how long a reading of a run may be used, unless a pointer announces a change."""
    if run.state == "running":
        return 0.0
    silence = now - max(status.heartbeat_at for status in run.writers())
    is_open = run.state == "lost" or any(session.state in UNFINISHED for session in task.sessions)
    if is_open or silence < _SETTLES_WITHIN or any(event["kind"] == INCOMPLETE for event in run.events):
        return min(silence / 2, _KEPT_FOR)
    return _KEPT_FOR
