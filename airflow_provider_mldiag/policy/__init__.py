"""The cluster policy. Every Airflow process loads it, and it does nothing until ``policy`` is set."""

from __future__ import annotations

import logging
from typing import Any

from airflow.policies import hookimpl

_log = logging.getLogger(__name__)


@hookimpl
def dag_policy(dag: Any) -> None:
    """Instrument the DAG if the policy names it. Its author has not asked for that, so this never raises."""
    try:
        from airflow_provider_mldiag.identity import fleet_settings
        from mldiag.plans.policy import chooses

        settings = fleet_settings()
        if chooses(settings.policy, dag.dag_id, dag.tags or ()):
            from airflow_provider_mldiag.policy.instrument import instrument_by_policy

            for line in instrument_by_policy(dag, settings.policy_plan):
                _log.info("mldiag, DAG %s: %s", dag.dag_id, line)
    except Exception as error:
        _log.warning("mldiag's policy leaves the DAG %s as it is: %s", dag.dag_id, error)
