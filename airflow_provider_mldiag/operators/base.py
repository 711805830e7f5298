"""What mldiag's operators share: their arguments, the job that they describe, and their XComs."""

from __future__ import annotations

import dataclasses
import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_provider_mldiag import version_compat
from airflow_provider_mldiag.links.console import LINKS
from airflow_provider_mldiag.run_config import rendered_config
from airflow_provider_mldiag.version_compat import BaseOperator, conf
from mldiag.model import jsontext
from mldiag.model.alerts import parse_stop_on
from mldiag.model.errors import SettingError
from mldiag.model.options import parse_options
from mldiag.model.schedule_text import parse_ranks, parse_schedule
from mldiag.model.setting_values import is_set, store_location
from mldiag.model.states import describe_error
from mldiag.model.summaries import parse_summary_dir

if TYPE_CHECKING:
    from airflow.sdk import Context

    from mldiag.job import Job
    from mldiag.settings import Settings

TEMPLATE_FIELDS = (
    "profile",
    "profile_ranks",
    "profile_options",
    "run_config",
    "store",
    "summary_dir",
    "stop_on",
)
RUN_ID_KEY = "mldiag_run_id"
METRICS_KEY = "mldiag_metrics"
_MOST_UNKNOWN_KEYS = 5
_LOCAL_EXECUTORS = ("LocalExecutor", "SequentialExecutor", "DebugExecutor")
_CHECKS = {
    "profile": parse_schedule,
    "profile_ranks": parse_ranks,
    "profile_options": parse_options,
    "store": store_location,
    "summary_dir": parse_summary_dir,
    "stop_on": parse_stop_on,
}


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Fails the DAG's parsing for a wrong value. Templates and XComs are checked when the task starts."""
    for name, check in _CHECKS.items():
        if is_literal(value := arguments.get(name)) and is_set(value):
            check(value)


def is_literal(value: object) -> bool:
    collection = list(value.values()) if isinstance(value, Mapping) else value
    items = collection if isinstance(collection, (list, tuple)) else [value]
    return all(isinstance(i, (str, int, float)) and "{{" not in str(i) and "{%" not in str(i) for i in items)


def ready_for_a_task(settings: Settings) -> Settings:
    """With the console's address, and with the store's credentials at hand."""
    from airflow_provider_mldiag.connection import lend_connection
    from airflow_provider_mldiag.console import address

    if not settings.store_is_local or "://" in settings.home_store:
        lend_connection(in_task=True)
    return dataclasses.replace(settings, console_url=settings.console_url or address.for_logs())


def _trigger_values(context: Context) -> dict[str, Any]:
    """The DAG run's conf, over the defaults of the DAG's params."""
    conf = getattr(context.get("dag_run"), "conf", None) or {}
    params = context.get("params") or {}
    return {**{key: params[key] for key in params if str(key).startswith("mldiag_")}, **conf}


def _triggered_profile(context: Context) -> Any:
    from mldiag.plans.choice import TRIGGER_KEY

    return _trigger_values(context).get(TRIGGER_KEY)


def _unknown_trigger_keys(context: Context) -> list[str]:
    """A warning for each key of the DAG run's conf that seems to be meant for mldiag, and is not read."""
    from mldiag.plans.choice import TRIGGER_KEY

    return [
        f"the DAG run's {key[:100]!r} is ignored. The one key that mldiag reads is {TRIGGER_KEY}."
        for key in map(str, _trigger_values(context))
        if key != TRIGGER_KEY and key.strip().lower().startswith(("mldiag_", "mldiag-", "mldiag."))
    ][:_MOST_UNKNOWN_KEYS]


def _without_wrong_values(arguments: dict[str, Any], triggered: bool) -> tuple[dict[str, Any], list[str]]:
    """Leaves out each wrong argument, with a warning. A wrong schedule means that nothing is profiled."""
    from mldiag.plans.choice import TRIGGER_KEY

    kept, warnings = dict(arguments), []
    for name, value in arguments.items():
        try:
            if is_set(value):
                _CHECKS[name](value)
        except SettingError as error:
            if name == "profile":
                kept[name] = "off"
                source = TRIGGER_KEY if triggered else name
                warnings.append(f"nothing is profiled, because {source} cannot be read. {error}")
            else:
                kept[name] = None
                warnings.append(f"{name} is ignored. {error}")
    return kept, warnings


class DiagnosedOperator(BaseOperator):
    """A mixin, but an operator too: Airflow applies ``default_args`` only to operators' constructors."""

    _mldiag_plan: str | None = None  # this task's share of a plan, from ``instrument``
    _mldiag_by_policy = False
    operator_extra_links: Any = (
        () if version_compat.AIRFLOW_3 else LINKS
    )  # on Airflow 3 they are the plugin's

    def __init__(
        self,
        *,
        profile: Any = None,
        profile_ranks: Any = None,
        profile_options: Any = None,
        run_config: Any = None,
        store: Any = None,
        summary_dir: Any = None,
        stop_on: Any = None,
        _mldiag_plan: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.profile = profile
        self.profile_ranks = profile_ranks
        self.profile_options = profile_options
        self.run_config = run_config
        self.store = store
        self.summary_dir = summary_dir
        self.stop_on = stop_on
        self._mldiag_plan = _mldiag_plan
        check_arguments(vars(self))

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        check_arguments(kwargs)  # a mapped task's constructor runs only on the worker
        return super().partial(**kwargs)

    def render_template(
        self, content: Any, context: Context, jinja_env: Any = None, seen_oids: set[int] | None = None
    ) -> Any:
        """Keeps the values in ``run_config`` as typed, even a file's name that the parent would load."""
        render = super().render_template
        is_config = content is not None and content is self.run_config
        if not is_config or id(content) in (seen_oids or ()):  # a mapped argument is not rendered
            return render(content, context, jinja_env, seen_oids)
        suffixes = self.template_ext
        self.template_ext = ()
        try:
            return rendered_config(content, lambda value: render(value, context, jinja_env, seen_oids))
        finally:
            self.template_ext = suffixes

    @property
    def _dag_file(self) -> str:
        return dag.fileloc if (dag := self.get_dag()) else ""

    def _begin_run(self, context: Context, command: Sequence[str] = ()) -> Job | None:
        """Describes this try and logs its link. None outside a task instance, or where it goes without."""
        version_compat.allow_parents_execute(self)
        job = self._mldiag_job(context, command)
        return job if job is None or job.settings.disable else self._mldiag_announced(context, job)

    def _mldiag_job(self, context: Context, command: Sequence[str] = ()) -> Job | None:
        try:
            return self._mldiag_described(context, command)
        except Exception as error:
            if not self._mldiag_by_policy:
                raise
            self._say(f"warning: the task runs without diagnostics. {describe_error(error)}")
            return None

    def _mldiag_check_setup(self, settings: Settings) -> str | None:
        from mldiag.agent.preflight import check_setup

        executor = self.executor or conf.get("core", "executor", fallback="LocalExecutor").split(",")[0]
        return check_setup(
            settings,
            own_pod="AIRFLOW_IS_K8S_EXECUTOR_POD" in os.environ,
            remote_worker=not any(name in executor for name in _LOCAL_EXECUTORS),
        )

    def _mldiag_described(self, context: Context, command: Sequence[str]) -> Job | None:
        timeout = self.execution_timeout
        times_out_at = time.time() + timeout.total_seconds() if timeout else None  # before the slow imports
        from airflow_provider_mldiag.compat import redacted
        from airflow_provider_mldiag.console import address
        from airflow_provider_mldiag.identity import airflow_settings, task_of
        from mldiag.job import Job, given_names

        instance = context.get("ti")
        if instance is None:  # a unit test that calls execute({})
            return None
        triggered = _triggered_profile(context)
        chosen = {
            "profile": triggered if is_set(triggered) else self.profile,
            "profile_ranks": self.profile_ranks,
            "profile_options": self.profile_options,
            "summary_dir": self.summary_dir,
            "stop_on": self.stop_on,
        }
        warnings: list[str] = []
        if self._mldiag_by_policy:  # nobody who owns the task has asked for it, so no mistake may fail it
            chosen, warnings = _without_wrong_values(chosen, is_set(triggered))
        settings = airflow_settings({"store": self.store, **chosen})
        if settings.disable:
            task = task_of(instance, settings)  # a cloud job is found again by these
            return Job(settings, self.task_id, task.run_id, version_compat.attempt_of(instance))
        settings = ready_for_a_task(settings)
        self._mldiag_setup_warning = self._mldiag_check_setup(settings)
        task = task_of(instance, settings)
        return Job(
            settings,
            task.run_name,
            run_id=task.run_id,
            attempt=version_compat.attempt_of(instance),
            command=tuple(command),
            config=redacted(jsontext.plain_config(self.run_config)),
            task=task,
            try_number=instance.try_number,
            task_url=address.of_task(task),
            given=given_names(name=task.run_name, **chosen),
            times_out_at=times_out_at,
            queued_at=version_compat.queued_at(instance, context.get("dag_run"), not self.upstream_task_ids),
            source_dir=os.path.dirname(self._dag_file),
            warnings=(*warnings, *_unknown_trigger_keys(context)),
        )

    def _mldiag_announced(self, context: Context, job: Job) -> Job:
        from mldiag.plans.choice import apply_plan
        from mldiag.store.backends.files import Files
        from mldiag.store.catalog import read_run

        self._say(job.greeting)
        for warning in filter(None, [self._mldiag_setup_warning, *job.warnings]):
            self._say(f"warning: {warning}")
        self._push(context, RUN_ID_KEY, job.run_id)
        if self._mldiag_plan is None:
            return job
        planned, line = apply_plan(
            job,
            json.loads(self._mldiag_plan),
            Files(job.settings.store),
            read_run,
            triggered=is_set(_triggered_profile(context)),
            moment=version_compat.due_at(context.get("dag_run")),
        )
        self._say(line)
        return planned

    def _end_run(self, context: Context, last_metrics: Mapping[str, float] | None) -> None:
        if last_metrics is not None:
            # Strict JSON, because PostgreSQL refuses NaN in an XCom.
            self._push(context, METRICS_KEY, json.loads(jsontext.dumps(last_metrics)))

    def _say(self, text: str) -> None:
        (self.log.warning if text.startswith("warning") else self.log.info)("mldiag: %s", text)

    def _push(self, context: Context, key: str, value: object) -> None:
        try:
            context["ti"].xcom_push(key=key, value=value)
        except Exception as error:
            self._say(f"warning: the XCom {key} is not stored: {error}")
