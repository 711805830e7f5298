"""``BashOperator``, with its command under an agent."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.hooks.subprocess import SubprocessHook
from airflow.providers.standard.operators.bash import BashOperator

from airflow_provider_mldiag.operators.base import TEMPLATE_FIELDS, DiagnosedOperator
from mldiag.model.states import describe_error

if TYPE_CHECKING:
    from collections.abc import Callable

    from airflow.sdk import Context

    from mldiag.agent.job import Job
    from mldiag.agent.summary import Summary


class _SupervisingHook(SubprocessHook):
    """The parent's hook. While ``job`` is set, the agent stands between it and the command."""

    def __init__(self, say: Callable[[str], None]) -> None:
        # Under the parent's name, so that rules for its log lines still apply.
        super().__init__(logger_name=f"{SubprocessHook.__module__}.{SubprocessHook.__name__}")
        self.job: Job | None = None
        self.summary: Summary | None = None
        self._say = say

    def run_command(
        self, command: list[str], env: dict[str, str] | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        from airflow_provider_mldiag.compat import known_secrets
        from mldiag.agent.handover import Handover
        from mldiag.agent.spool import job_environment

        if self.job is None:
            return super().run_command(command, env, *args, **kwargs)
        job, handover = dataclasses.replace(self.job, command=tuple(command)), None
        variables = os.environ if env is None else env
        try:
            if not job.settings.disable:
                handover = Handover(job, variables, known_secrets(), self._say)
        except OSError as error:
            self._say(f"warning: the task runs without diagnostics: {describe_error(error)}")
        if handover is None:
            return super().run_command(
                command, job_environment(variables, job.settings, None), *args, **kwargs
            )
        try:
            return super().run_command(handover.command, handover.environment, *args, **kwargs)
        except BaseException as error:  # a timeout: Airflow will now end the command with SIGTERM
            handover.blame(describe_error(error))
            raise
        finally:
            handover.close()
            self.summary = handover.summary


class MLDiagBashOperator(DiagnosedOperator, BashOperator):
    """``BashOperator``, plus the arguments of ``DiagnosedOperator``."""

    template_fields: Sequence[str] = (*BashOperator.template_fields, *TEMPLATE_FIELDS)
    template_fields_renderers = {**BashOperator.template_fields_renderers, "run_config": "json"}  # noqa: RUF012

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
        finally:
            self._end_run(context, hook.summary)
