"""Explains why a try of a task has no run in the store: it has yet to start, or it ended without one."""

from __future__ import annotations

from urllib.parse import urlencode

from airflow_provider_mldiag.console import address
from airflow_provider_mldiag.console.task_instances import HAS_REGIONS, TaskInstances, current_kind
from airflow_provider_mldiag.xcoms import NO_RUN_KEY, RUN_ID_KEY, stored_text
from mldiag.console.auth.principals import Principal
from mldiag.console.rendering import Notice, NoticeLink
from mldiag.console.request_context import attempt_page
from mldiag.model.links import pipeline_run_page, task_url
from mldiag.model.orchestrated import OrchestratedTask
from mldiag.settings import Settings
from mldiag.viewers.located import LocatedRun

_ATTEMPTS_LINKED = 5
_FAILURES_NAMED = 5
_SECONDS_TO_NOTICE_A_CLEAR = 10
_WAITS = {
    "none": "Airflow has not scheduled it yet. It may wait for other tasks, or its DAG may be paused.",
    "scheduled": "Airflow has scheduled it, and it waits for a free slot.",
    "queued": "It waits for a worker.",
    "up_for_retry": "The last try failed, and Airflow waits for the retry delay to pass.",
}
_HOW_TO_RECORD = (
    "Write it with `MLDiagBashOperator`, `MLDiagPythonOperator` or `@task.mldiag`, "
    "or pass its DAG to `airflow_provider_mldiag.instrument`."
)


class MissingRuns:
    """Makes the pages that stand in for a run, from what Airflow knows about its task."""

    def __init__(self, instances: TaskInstances, settings: Settings) -> None:
        self.instances = instances
        self._seconds = 2 if settings.store_is_local else 10

    def check(self, principal: Principal, run: LocatedRun, try_number: int | None) -> LocatedRun:
        """Serves as ``Console.check_with_orchestrator``."""
        task = self.instances.of_run(run.id, run.task)
        if task is None or not principal.may_read(task.task.of_pipeline):
            return run
        run = run.as_known_to(task)
        chosen = run.choose() if try_number is None else run.current_try(try_number)
        if chosen is None and not run.refusal:
            raise self.notice(task, run, try_number)
        return run

    def notice(self, task: OrchestratedTask, run: LocatedRun, try_number: int | None = None) -> Notice:
        """Returns the page for a try that the run lacks. By default, that is the task's current try."""
        number = try_number or task.try_number
        is_waiting = number >= task.try_number and not task.is_finished
        if not task.records_a_run and not _records_now(task):
            return not_recorded(task.task.task)
        if is_waiting:
            title, text = _waiting(task, number)
        elif number > task.try_number:
            title, text = f"There is no try {number}", f"The task ended with try {task.try_number}."
        elif number < task.try_number:
            title, text = (
                f"Try {number} recorded no run",
                "It never started, or it ended before its job began.",
            )
        else:
            title, text = self._ended(task)
        links = [
            NoticeLink(f"{each.title}: {each.attempt.state}", attempt_page(each))
            for each in run.attempts[-_ATTEMPTS_LINKED:]
        ]
        links += [
            NoticeLink("Open the task's log", _log_page(task, number), is_outside=True),
            NoticeLink("All tasks", pipeline_run_page(task.task.of_pipeline, task.task.pipeline_run)),
        ]
        refresh = self._seconds if is_waiting else _SECONDS_TO_NOTICE_A_CLEAR
        text, _, output = text.partition("\n")  # a wrong schedule's error points at the mistake
        return Notice(title, text, refresh=refresh, output=output, is_waiting=is_waiting, links=tuple(links))

    def _ended(self, task: OrchestratedTask) -> tuple[str, str]:
        """Returns a title and a text for a task whose current try has ended without a run."""
        subject = "The task" if task.try_number == 1 else f"Try {task.try_number}"
        if task.state == "upstream_failed":
            return f"{subject} did not run, because an upstream task failed", self._failures_beside(task)
        if task.state == "removed":
            return "The task was removed", "The DAG no longer has this task, or this map index."
        if task.started_at is None and task.state == "skipped":
            return f"{subject} was skipped", "A branch, its trigger rule or a user kept it from running."
        if task.started_at is None:
            other = ", or the executor could not start it" if task.state == "failed" else ""
            return f"{subject} was marked as {task.state} without running", f"It was marked by hand{other}."
        if not task.records_a_run:
            text = "mldiag has been added to the task since. Clear the task to run it again with diagnostics."
            return f"{subject} ran before it had diagnostics", text
        if reason := stored_text(task.task, task.try_number, NO_RUN_KEY):
            how = "failed before its job began" if task.state == "failed" else "ran without diagnostics"
            return f"{subject} {how}", reason
        if stored_text(task.task, task.try_number, RUN_ID_KEY):
            text = (
                "The run went to another store, could not be stored, or has been removed. See the task's log."
            )
            return f"{subject} began a run that this store does not have", text
        if task.state == "success":
            return f"{subject} ran without diagnostics", "mldiag may have been switched off on its worker."
        how = "was skipped" if task.state == "skipped" else "failed"
        return f"{subject} {how} before its job began", "The task's log has the cause."

    def _failures_beside(self, task: OrchestratedTask) -> str:
        others = self.instances.of_pipeline_run(task.task.of_pipeline, task.task.pipeline_run)
        failed = sorted({each.task.task for each in others if each.state == "failed"})
        if not failed:
            return "That task has been cleared or marked since. Clear this one to run it."
        more = " and others" if len(failed) > _FAILURES_NAMED else ""
        return f"Failed in this DAG run: {', '.join(failed[:_FAILURES_NAMED])}{more}."


def not_recorded(task_id: str) -> Notice:
    text = f"{task_id} is not one of mldiag's tasks, so it has no metrics, profiles or TensorBoard."
    return Notice("This task records no run", text, details=(_HOW_TO_RECORD,))


def _records_now(task: OrchestratedTask) -> bool:
    kind = current_kind(task.task)
    return bool(kind and kind.records_a_run)


def _waiting(task: OrchestratedTask, number: int) -> tuple[str, str]:
    follows = "This page opens its run as soon as it starts."
    if number > task.try_number:
        return f"Waiting for try {number} to start", f"The task is on try {task.try_number}. {follows}"
    text = f"{_WAITS.get(task.state, 'A worker has taken it.')} {follows}"
    if number == 1:
        return "Waiting for the run to start", text
    return f"Try {number} is {'queued' if task.state in _WAITS else 'starting'}", text


def _log_page(task: OrchestratedTask, number: int) -> str:
    page = f"{task_url(task.task, address.airflow_url(), None)}{'/logs' if HAS_REGIONS else ''}"
    return f"{page}?{urlencode({'try_number': number})}" if number < task.try_number else page
