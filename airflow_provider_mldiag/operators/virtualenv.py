"""The operators whose callable runs in another Python interpreter."""

from __future__ import annotations

import os
import subprocess
from typing import TYPE_CHECKING, Any

from airflow_provider_mldiag.operators.base import with_run_options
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
    """The mixin that gives a run to a callable in another interpreter.

    Only that interpreter joins the run: neither the task's own process nor the installer records steps.
    """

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
        plain = {**(os.environ if self.inherit_env else {}), **(given or {})}
        with_run = job_environment(plain, job.settings, sidecar.spool if sidecar else None)
        self.env_vars = {**(given or {}), **{name: v for name, v in with_run.items() if plain.get(name) != v}}
        self._mldiag_pickles_unpatched = True  # see policy/patch_operator.py
        try:
            return super()._mldiag_call(context, job, sidecar)
        finally:
            self.env_vars, self._mldiag_pickles_unpatched = given, False

    def _mldiag_outcome(self, error: BaseException | None) -> Outcome:
        """Use the interpreter's exit code, which is in Airflow's exception or in that one's context."""
        outcome = super()._mldiag_outcome(error)
        for each in (error, error and error.__context__):
            if outcome.state == "failed" and isinstance(each, subprocess.CalledProcessError):
                return outcome_of_process(each.returncode)
        return outcome


@with_run_options
class MLDiagPythonVirtualenvOperator(DiagnosedInterpreter, PythonVirtualenvOperator):
    """Calls a function in a new virtual environment, which needs no mldiag, and records it as a run.

    :param python_callable: The function to call.
    :param requirements: The packages to install.
    :param kwargs: Any other argument of ``PythonVirtualenvOperator``.
    """


@with_run_options
class MLDiagExternalPythonOperator(DiagnosedInterpreter, ExternalPythonOperator):
    """Calls a function in an existing Python environment, which needs no mldiag, and records it as a run.

    :param python: The path of that environment's interpreter.
    :param python_callable: The function to call.
    :param kwargs: Any other argument of ``ExternalPythonOperator``.
    """
