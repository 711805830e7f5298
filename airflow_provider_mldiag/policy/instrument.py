"""``instrument``."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from airflow_provider_mldiag import compat
from airflow_provider_mldiag.identity import airflow_settings
from airflow_provider_mldiag.listing import pipeline_task, tasks_of
from airflow_provider_mldiag.operators.base import check_arguments
from airflow_provider_mldiag.policy import patch_operator
from airflow_provider_mldiag.version_compat import DAG, conf
from mldiag.model.errors import SettingError
from mldiag.plans.patterns import PipelineTask
from mldiag.plans.plan import Plan, PlanSource, load_plan, plan_for
from mldiag.plans.review import review, uncovered
from mldiag.plans.spelling import within


def instrument(
    dag: DAG,
    plan: PlanSource | None = None,
    *,
    profile: str | int | None = None,
    profile_ranks: str | int | Iterable[int] | None = None,
    profile_options: str | Mapping[str, object] | Iterable[str] | None = None,
    run_config: object = None,
    store: str | os.PathLike[str] | None = None,
    summary_dir: str | os.PathLike[str] | None = None,
    stop_on: str | Iterable[str] | None = None,
) -> DAG:
    """Give runs to the tasks that a DAG has by now, in place.

    The Bash, Python and pod tasks that the plan names get a run; without a plan, they all do. The run options
    go to the tasks that have them neither themselves nor in ``default_args``.

    :param dag: The DAG, after its tasks are defined.
    :param plan: A ``mldiag.Plan``, a mapping or a file. A relative path starts at the DAG's file.
    :param profile: When to profile, such as 100-110 or 'after 10min for 20s'.
    :param profile_ranks: Ranks to profile: one, a list, or all.
    :param profile_options: Profiler options, such as memory,shapes.
    :param run_config: A mapping or dataclass to store as the config.
    :param store: Where runs go: a folder or an fsspec URL.
    :param summary_dir: Where the script writes TensorBoard events.
    :param stop_on: Alerts that stop the job: hang, non_finite_loss or both.
    :return: The same DAG.
    :raises SettingError: For a wrong plan or option.
    """
    arguments = dict(locals())
    if not isinstance(dag, DAG):
        raise TypeError(
            f"instrument takes a DAG, not a {type(dag).__name__}. Call a @dag function first: "
            "instrument(my_dag(), plan=...)."
        )
    check_arguments(arguments)
    loaded = None if plan is None else load_plan(plan, beside=dag.fileloc)
    if not dag.tasks:
        raise SettingError(f"The DAG {dag.dag_id} has no tasks yet. Call instrument after they are defined.")
    tasks = tasks_of(dag)
    described = [pipeline_task(task) for task in tasks]
    for warning in uncovered(described) if loaded is None else review(loaded, described):
        warnings.warn(f"mldiag, DAG {dag.dag_id}: {warning}", stacklevel=2)
    _cover(tasks, described, loaded, arguments, by_policy=False)
    return dag


def instrument_by_policy(dag: DAG, plan_file: str | None) -> list[str]:
    """Returns a line for each task that it cannot cover. A task that has a plan of its own keeps that.

    One plan serves many DAGs, so a pattern that matches nothing here is no mistake.
    """
    airflow_settings()  # with a wrong one, no task is touched
    beside = os.path.join(conf.get("core", "dags_folder", fallback="") or "", "any")
    plan = load_plan(plan_file, beside=beside) if plan_file else None
    tasks = [task for task in tasks_of(dag) if compat.arguments(task).get("_mldiag_plan") is None]
    described = [pipeline_task(task) for task in tasks]
    _cover(tasks, described, plan, {}, by_policy=True)
    return uncovered([each for each in described if plan is None or plan_for(plan, each).rules])


def _cover(
    tasks: list[Any],
    described: list[PipelineTask],
    plan: Plan | None,
    shared: Mapping[str, Any],
    by_policy: bool,
) -> None:
    for task, description in zip(tasks, described, strict=True):
        share = None if plan is None else plan_for(plan, description)
        if not description.obstacle and (share is None or share.rules or patch_operator.is_covered(task)):
            with within(f"The task {task.task_id}"):
                patch_operator.cover(task, shared, share, by_policy)
