"""``PythonVirtualenvOperator`` and ``ExternalPythonOperator``, whose callable runs in another interpreter."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_provider_mldiag.operators.base import TEMPLATE_FIELDS
from airflow_provider_mldiag.operators.python import DiagnosedCallable
from airflow_provider_mldiag.version_compat import standard
from mldiag.model.states import Outcome, outcome_of_process

if TYPE_CHECKING:
    from airflow.providers.standard.operators.python import ExternalPythonOperator, PythonVirtualenvOperator

    from mldiag.agent.process.sidecar import Sidecar
    from mldiag.job import Job
else:
    ExternalPythonOperator = standard("operators.python", "ExternalPythonOperator")
    PythonVirtualenvOperator = standard("operators.python", "PythonVirtualenvOperator")


class DiagnosedInterpreter(DiagnosedCallable):
    """Only that interpreter joins the run: neither the task's own process nor the installer makes steps."""

    env_vars: Any
    inherit_env: bool
    _mldiag_records_here = False

    def _mldiag_interpreter(self) -> str:
        return str(getattr(self, "python", "virtualenv"))

    def _mldiag_call(self, context: Any, job: Job | None, sidecar: Sidecar | None) -> Any:
        from mldiag.agent.spool import job_environment

        if job is None:
            return super()._mldiag_call(context, job, sidecar)
        given = self.env_vars
        own = {**(os.environ if self.inherit_env else {}), **(given or {})}
        ours = job_environment(own, job.settings, sidecar.spool if sidecar else None)
        self.env_vars = {**(given or {}), **{name: v for name, v in ours.items() if own.get(name) != v}}
        self._mldiag_is_leaving = True
        try:
            return super()._mldiag_call(context, job, sidecar)
        finally:
            self.env_vars, self._mldiag_is_leaving = given, False

    def _mldiag_outcome(self, error: BaseException | None) -> Outcome:
        """The interpreter's own exit, which Airflow's exception carries or has behind it."""
        outcome = super()._mldiag_outcome(error)
        for each in (error, error and error.__context__):
            if outcome.state == "failed" and isinstance(each, subprocess.CalledProcessError):
                return outcome_of_process(each.returncode)
        return outcome


class MLDiagPythonVirtualenvOperator(DiagnosedInterpreter, PythonVirtualenvOperator):
    """``PythonVirtualenvOperator``, plus the arguments of ``DiagnosedOperator``."""

    template_fields: Sequence[str] = (*PythonVirtualenvOperator.template_fields, *TEMPLATE_FIELDS)


class MLDiagExternalPythonOperator(DiagnosedInterpreter, ExternalPythonOperator):
    """``ExternalPythonOperator``, plus the arguments of ``DiagnosedOperator``."""

    template_fields: Sequence[str] = (*ExternalPythonOperator.template_fields, *TEMPLATE_FIELDS)
