"""What the Vertex AI operators share: following a job, with or without a deferral, and its verdict."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from airflow_provider_mldiag.failures import raise_with_verdict, with_verdict
from airflow_provider_mldiag.links.vertex import VERTEX_LINKS
from airflow_provider_mldiag.operators.base import DiagnosedOperator
from airflow_provider_mldiag.version_compat import (
    AIRFLOW_3,
    AirflowException,
    AirflowTaskTimeout,
    get_current_context,
)
from mldiag.model.errors import SettingError
from mldiag.vertex.service import CUSTOM_JOBS
from mldiag.vertex.training import parse_pending_timeout

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_mldiag.triggers.vertex import Access
    from mldiag.job import Job
    from mldiag.remote.finalizer import Ending
    from mldiag.vertex.follower import Follower


class VertexOperator(DiagnosedOperator):
    """A subclass submits the job, and says what the task returns."""

    operator_extra_links = (*DiagnosedOperator.operator_extra_links, *VERTEX_LINKS)

    project_id: Any
    region: str
    gcp_conn_id: str
    impersonation_chain: Any
    deferrable: bool
    poll_interval: Any
    _kind = CUSTOM_JOBS
    _follower: Follower | None = None
    _has_followed = False

    def __init__(
        self,
        *,
        cloud_profiler: bool = True,
        pending_timeout: str | float | None = None,
        cancel_on_kill: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.cloud_profiler, self.cancel_on_kill = cloud_profiler, cancel_on_kill
        self.pending_timeout = parse_pending_timeout(pending_timeout)

    def execute(self, context: Context) -> Any:
        from mldiag.vertex.follower import blame

        job = self._begin_run(context)
        follower = self._follow(job)
        try:
            self._submit(context, follower)
        except SettingError:
            raise
        except AirflowTaskTimeout as error:
            self._time_out(context, follower, error)
            raise
        except Exception as error:
            if follower.state is None:
                raise_with_verdict(error, self._told(context, follower.conclude(blame(error))).verdict)
            raise
        assert follower.state is not None and job is not None
        self._show_links(context)
        for title, url in follower.links.items():
            self._say(f"{title}: {url}")
        if self.deferrable and not follower.state.has_ended:
            self._defer(job, follower.state.name, job.times_out_at)
        try:
            reason = follower.wait(
                float(self.poll_interval), self.pending_timeout, lambda: self._show_links(context)
            )
        except AirflowTaskTimeout as error:
            self._time_out(context, follower, error)
            raise
        return self._finish(context, follower, reason)

    def resume_following(self, context: Context, event: dict[str, Any]) -> Any:
        follower = self._follow(self._mldiag_job(context))
        follower.resume(event["name"])
        self._show_links(context)
        assert follower.state is not None
        # Judged anew, since the job has gone on while the task waited for a worker.
        reason = follower.state.reason_to_give_up(self.pending_timeout, event["deadline"])
        if not (reason or follower.state.has_ended):
            self._defer(follower.job, event["name"], event["deadline"])
        return self._finish(context, follower, reason)

    def on_kill(self) -> None:
        if self._follower and self.cancel_on_kill:
            self._follower.cancel(hurried=True)
        elif not (AIRFLOW_3 or self._has_followed) and self.execution_timeout:
            # Airflow 2 ends a deferred task whose time is up here, without resuming it.
            follower = self._follow(self._mldiag_job(context := get_current_context()))
            follower.find_own(self._kind)
            if follower.state:
                self._time_out(context, follower, AirflowTaskTimeout())

    def _defer(self, job: Job, name: str, deadline: float | None) -> None:
        from airflow_provider_mldiag.triggers.vertex import VertexJobTrigger

        limits = (float(self.poll_interval), self.pending_timeout, deadline, self.cancel_on_kill)
        access = dataclasses.asdict(self._access(job))
        trigger = VertexJobTrigger(access, name, *limits, job.settings.store, job.run_id)
        self.defer(trigger=trigger, method_name="resume_following")

    def _time_out(self, context: Context, follower: Follower, error: BaseException) -> None:
        from mldiag.vertex.state import TIMED_OUT

        self._follower = None
        reason = follower.state.reason_to_give_up(None, 0) if follower.state else TIMED_OUT
        with_verdict(error, self._told(context, follower.cancel(reason)).verdict)

    def _submit(self, context: Context, follower: Follower) -> None:
        """Or takes over. Afterwards the follower has the job's state."""
        raise NotImplementedError

    def _result(self, context: Context, follower: Follower) -> Any:
        raise NotImplementedError

    def _describe(self, job: Job) -> Job:
        return job

    def _access(self, job: Job) -> Access:
        from airflow_provider_mldiag.triggers.vertex import Access

        endpoint = job.settings.google_endpoint
        return Access(self.project_id, self.region, self.gcp_conn_id, self.impersonation_chain, endpoint)

    def _follow(self, job: Job | None) -> Follower:
        from airflow_provider_mldiag.compat import known_secrets
        from mldiag.vertex.follower import Follower
        from mldiag.vertex.service import check_installed

        if job is None:
            raise AirflowException(
                "A Vertex AI job is named after its task instance, and this call has none."
            )
        check_installed()
        vertex = self._access(job).open()
        self._follower = Follower(vertex, self._describe(job), known_secrets(), self._say)
        self._has_followed = True
        return self._follower

    def _finish(self, context: Context, follower: Follower, reason: str | None) -> Any:
        self._follower = None
        ending = self._told(context, follower.cancel(reason) if reason else follower.conclude())
        if failure := follower.failure(reason):
            raise with_verdict(AirflowException(failure), ending.verdict)
        return self._result(context, follower)

    def _told(self, context: Context, ending: Ending) -> Ending:
        self._end_run(context, ending.last_metrics)
        for line in ending.verdict.lines() if ending.verdict else ():
            self._say(line)
        return ending

    def _show_links(self, context: Context) -> None:
        for link in VERTEX_LINKS:
            if self._follower and link.name in self._follower.links:
                self._push(context, link.xcom_key, self._follower.links[link.name])
