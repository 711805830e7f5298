"""``BashOperator``, with its command under an agent."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Container, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow_provider_mldiag.failures import is_stop_request, with_verdict
from airflow_provider_mldiag.operators.base import TEMPLATE_FIELDS, DiagnosedOperator
from airflow_provider_mldiag.version_compat import AirflowException, AirflowTaskTimeout, standard
from mldiag.model.causes import CAUSE, verdict_of
from mldiag.model.states import describe_error

if TYPE_CHECKING:
    from collections.abc import Callable

    from airflow.providers.standard.hooks.subprocess import SubprocessHook
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import Context

    from mldiag.agent.process.exit_report import ExitReport
    from mldiag.agent.process.external_spawn import ExternalSpawn
    from mldiag.job import Job
else:
    SubprocessHook = standard("hooks.subprocess", "SubprocessHook")
    BashOperator = standard("operators.bash", "BashOperator")

_SECONDS_FOR_A_VERDICT = 4.0


class _SupervisingHook(SubprocessHook):
    """The parent's hook. While ``job`` is set, the agent stands between it and the command."""

    def __init__(self, say: Callable[[str], None]) -> None:
        # Under the parent's name, so that rules for its log lines still apply.
        super().__init__(logger_name=f"{SubprocessHook.__module__}.{SubprocessHook.__name__}")
        self.job: Job | None = None
        self.summary: ExitReport | None = None
        self._say = say
        self._timed_out: tuple[BaseException, ExternalSpawn] | None = None

    def run_command(
        self, command: list[str], env: dict[str, str] | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        from airflow_provider_mldiag.compat import known_secrets
        from mldiag.agent.process.external_spawn import ExternalSpawn
        from mldiag.agent.spool import job_environment

        if self.job is None:
            return super().run_command(command, env, *args, **kwargs)
        job, handover = dataclasses.replace(self.job, command=tuple(command)), None
        variables = os.environ if env is None else env
        try:
            if not job.settings.disable:
                handover = ExternalSpawn(job, variables, known_secrets(), self._say)
        except OSError as error:
            self._say(f"warning: the task runs without diagnostics: {describe_error(error)}")
        if handover is None:
            return super().run_command(
                command, job_environment(variables, job.settings, None), *args, **kwargs
            )
        try:
            return super().run_command(handover.command, handover.environment, *args, **kwargs)
        except BaseException as error:  # a timeout: Airflow will now end the command with SIGTERM
            if not is_stop_request(error):
                handover.blame(describe_error(error))
            if isinstance(error, AirflowTaskTimeout):
                self._timed_out = (error, handover)
            raise
        finally:
            if self._timed_out is None:
                handover.close()
                self.summary = handover.summary

    def explain_timeout(self) -> None:
        """The agent has a verdict only once the command has ended, which is after ``execute`` has."""
        if self._timed_out is not None:
            (error, handover), self._timed_out = self._timed_out, None
            handover.close(_SECONDS_FOR_A_VERDICT)
            verdict = handover.summary.verdict if handover.summary else None
            if verdict is None:
                verdict = verdict_of("timeout", [describe_error(error)], CAUSE)
                for line in verdict.lines():
                    self._say(line)
            with_verdict(error, verdict)


class DiagnosedCommand(DiagnosedOperator):
    """Goes before any ``BashOperator``."""

    skip_on_exit_code: Container[int]

    @cached_property
    def subprocess_hook(self) -> _SupervisingHook:
        return _SupervisingHook(self._say)

    def execute(self, context: Context) -> Any:
        hook, job = self.subprocess_hook, self._begin_run(context)
        if job is not None:
            # It may be any container, such as a range.
            skipping = tuple(code for code in range(256) if code in self.skip_on_exit_code)
            hook.job = dataclasses.replace(job, skip_exit_codes=skipping)
        try:
            return super().execute(context)
        except AirflowException as error:
            with_verdict(error, hook.summary.verdict if hook.summary else None)
            raise
        finally:
            self._end_run(context, hook.summary.last_metrics if hook.summary else None)

    def on_kill(self) -> None:
        try:
            super().on_kill()
        finally:
            self.subprocess_hook.explain_timeout()


class MLDiagBashOperator(DiagnosedCommand, BashOperator):
    """``BashOperator``, plus the arguments of ``DiagnosedOperator``."""

    template_fields: Sequence[str] = (*BashOperator.template_fields, *TEMPLATE_FIELDS)
    template_fields_renderers = {**BashOperator.template_fields_renderers, "run_config": "json"}  # noqa: RUF012
