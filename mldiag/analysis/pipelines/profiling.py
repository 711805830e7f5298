"""Asks the running tasks of a pipeline run for a profile each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.analysis.pipelines.measured import Measured
from mldiag.analysis.pipelines.tasks import describe_task, is_hung
from mldiag.analysis.pipelines.values import PipelineTask
from mldiag.model.captures import UNFINISHED
from mldiag.model.concurrency import each_of
from mldiag.model.errors import MLDiagError
from mldiag.model.schedule import Length
from mldiag.store.attempts import made_steps
from mldiag.store.capture_client import ask_for_capture
from mldiag.store.run import Run

_OF_STEPS, _OF_TIME = Length(steps=5), Length(seconds=2.0)


@dataclass(frozen=True)
class TaskCapture:
    """What was requested of one task, or why nothing was."""

    run_id: str
    title: str
    session: str | None  # None if nothing was requested
    message: str


def profile_running(
    runs: Sequence[Run], tasks: Sequence[PipelineTask], length: Length | None = None
) -> list[TaskCapture]:
    """Requests a capture of each run, in the order of ``tasks``.

    Without a ``length``, it takes steps where a job makes them, and otherwise a time, which works on a hang.
    """
    by_id = {run.id: run for run in runs}
    chosen = [(by_id[task.run_id], task.title) for task in tasks if task.run_id in by_id]
    return each_of(lambda pair: TaskCapture(pair[0].id, pair[1], *_request(pair[0], length)), chosen)


def _request(run: Run, length: Length | None) -> tuple[str | None, str]:
    if run.state != "running":
        return None, f"It is no longer running: its state is {run.state}."
    try:
        task, attempt = describe_task(run, Measured()), run.attempts[-1].id
        if any(session.state in UNFINISHED and session.attempt == attempt for session in task.sessions):
            return None, "A capture is under way already."
        makes_steps = made_steps(run.writers(attempt)) and not is_hung(task.alerts, attempt)
        chosen = length or (_OF_STEPS if makes_steps else _OF_TIME)
        why = "" if length or makes_steps else ", since it is not making steps"
        return ask_for_capture(run, chosen), f"Requested a capture of {chosen}{why}."
    except MLDiagError as error:
        return None, str(error)
