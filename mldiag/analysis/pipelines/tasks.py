"""Describes one task of a pipeline run, from its run and from what has been measured of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mldiag.analysis.pipelines.measured import Measured, MeasuredTry
from mldiag.analysis.pipelines.values import PipelineTask, TaskAlert, TaskSession, TaskTry
from mldiag.model import alerts
from mldiag.model.captures import UNFINISHED
from mldiag.model.identity import Task
from mldiag.store.attempts import Attempt
from mldiag.store.profiles import Profile
from mldiag.store.run import Run

_ENDED_BY = {alerts.HANG: alerts.RESUMED, alerts.NON_FINITE: alerts.FINITE}


def instance_name(task: Task) -> str:
    """Returns a task instance's name within its pipeline run, such as ``train[3]``."""
    return task.run_name.removeprefix(f"{task.pipeline}.")


def describe_task(run: Run, measured: Measured) -> PipelineTask:
    """Describes a run that belongs to a task. Raises StoreError."""
    assert run.task is not None
    attempts = {each.id: each for each in run.attempts if not each.superseded}
    raised = [each for each in _alerts(run) if each.attempt in attempts]
    sessions = [_session(each) for each in run.profiles if each.attempt in attempts]
    tries = [_try(each, measured.tries.get(each.id, MeasuredTry()), raised) for each in attempts.values()]
    profiles = sum(session.has_trace for session in sessions)
    return PipelineTask(
        task=run.task.task,
        index=run.task.index,
        iteration=run.task.iteration,
        run_id=run.id,
        state=run.state,
        name=run.name if run.is_renamed else instance_name(run.task),
        is_renamed=run.is_renamed,
        is_finished=run.state != "running",
        cause=tries[-1].cause,
        cause_summary=tries[-1].cause_summary,
        step=run.step,
        step_time=measured.step_time,
        speed=measured.speed,
        profiles=profiles,
        sessions=sessions,
        schedule=measured.schedule,
        plan=measured.plan,
        no_profile=None if profiles else _why_no_profile(run, sessions, measured.schedule),
        alerts=raised,
        findings=measured.findings,
        tries=tries,
        children=run.children,
        failed_children=measured.failed_children,
    )


def is_hung(raised: Sequence[TaskAlert], attempt: str | None) -> bool:
    return any(each.kind == alerts.HANG and each.attempt == attempt and not each.is_over for each in raised)


def _try(attempt: Attempt, measured: MeasuredTry, raised: Sequence[TaskAlert]) -> TaskTry:
    queued_at = min(measured.queued_at or attempt.started_at, attempt.started_at)
    started_at = measured.started_at or attempt.started_at
    # A remote job that is still waiting for its machines has no agent, and so an infinite start.
    has_started = started_at < (attempt.ended_at or float("inf")) or started_at == attempt.started_at
    goes_on = attempt.state == "running" and not is_hung(raised, attempt.id)
    return TaskTry(
        attempt.id,
        attempt.try_number,
        attempt.state,
        queued_at,
        started_at if has_started else None,
        attempt.ended_at,
        measured.training_from,
        None if goes_on else measured.training_to,
        measured.verdict.cause if measured.verdict else None,
        measured.verdict.summary if measured.verdict else None,
    )


def _alerts(run: Run) -> Iterator[TaskAlert]:
    events = run.events
    for at, event in enumerate(events):
        if event["kind"] in alerts.ALERTS:
            end = (_ENDED_BY.get(event["kind"]), event["attempt"], event["host"])
            is_over = any((each["kind"], each["attempt"], each["host"]) == end for each in events[at:])
            yield TaskAlert(event["kind"], event["time"], event["message"], event["attempt"], is_over)


def _session(profile: Profile) -> TaskSession:
    starts = (part.started_at for part in profile.parts if part.started_at)
    return TaskSession(
        profile.id,
        profile.attempt,
        profile.trigger,
        profile.state,
        profile.reason,
        profile.first_step,
        profile.last_step,
        min(starts, default=None),
        profile.path is not None,
    )


def _why_no_profile(run: Run, sessions: Sequence[TaskSession], schedule: str | None) -> str | None:
    if any(session.state in UNFINISHED for session in sessions):
        return "A capture is under way."
    if sessions:
        last = sessions[-1]
        ending = "was skipped" if last.state == "skipped" else last.state
        return f"The capture {ending}" + (f": {last.reason.rstrip('.')}." if last.reason else ".")
    if schedule is None:
        return None
    if schedule == "off":
        return "No profile was scheduled."
    if run.state == "running":
        return f"The schedule `{schedule}` has not called for a capture yet."
    if run.step is None:
        return f"The schedule is `{schedule}`, but no training step was seen."
    return f"The job ended before the schedule `{schedule}` called for a capture."
