"""``KubernetesPodOperator``, with an agent in the pod and a look at the pod before it is deleted."""

from __future__ import annotations

import copy
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator

from airflow_provider_mldiag import version_compat
from airflow_provider_mldiag.failures import is_stop_request, raise_with_verdict
from airflow_provider_mldiag.operators.base import TEMPLATE_FIELDS, DiagnosedOperator
from mldiag.model.errors import SettingError
from mldiag.model.states import describe_error
from mldiag.remote.bootstrap import checked_source

if TYPE_CHECKING:
    from airflow.sdk import Context

    from mldiag.job import Job
    from mldiag.model.causes import Verdict
    from mldiag.remote.kubernetes.pod_status import PodSnapshot

_IN_THE_IMAGE = "image"
_ONLY_WATCHED = "warning: the run has only the pod's state, the end of its log and a verdict, because"


class MLDiagKubernetesPodOperator(DiagnosedOperator, KubernetesPodOperator):  # type: ignore[misc]
    """``KubernetesPodOperator``, plus the arguments of ``DiagnosedOperator`` and two of its own.

    ``install_from`` is a wheel or git URL for an image without mldiag, or "image" to install nothing.
    ``store_secret`` names a Kubernetes secret with the store's credentials.
    """

    template_fields: Sequence[str] = (*KubernetesPodOperator.template_fields, *TEMPLATE_FIELDS)
    template_fields_renderers = {**KubernetesPodOperator.template_fields_renderers, "run_config": "json"}  # noqa: RUF012

    install_from: str | None = None
    store_secret: str | None = None
    _pod_job: Job | None = None
    _place: tuple[str, str] | None = None  # the pod's namespace and name
    _seen: PodSnapshot | None = None
    _has_a_shell = True

    def __init__(
        self, *, install_from: str | None = None, store_secret: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.install_from, self.store_secret = install_from and str(install_from).strip(), store_secret
        if self.install_from and self.install_from != _IN_THE_IMAGE:
            checked_source(self.install_from)

    def execute(self, context: Context) -> Any:
        self._pod_job = self._begin_run(context)
        return self._watched(context, lambda: super(MLDiagKubernetesPodOperator, self).execute(context))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        """After a deferral, in another process."""
        event = (next_kwargs or {}).get("event")
        if isinstance(event, dict) and {"namespace", "name"} <= event.keys():
            self._place = (event["namespace"], event["name"])
        try:
            self._pod_job = self._mldiag_job(context)
        except SettingError as error:  # changed meanwhile; the pod must still be seen to its end
            self._say(f"warning: the run's end is not stored. {error}")
        resume = super().resume_execution
        return self._watched(context, lambda: resume(next_method, next_kwargs, context))

    def build_pod_request_obj(self, *arguments: Any, **options: Any) -> Any:
        pod = super().build_pod_request_obj(*arguments, **options)
        if self._pod_job is None:
            return pod
        if not self._has_a_shell:  # the first pod may be kept, under the same name
            pod.metadata.name = f"{pod.metadata.name[:60].rstrip('-.')}-2"
        self._place = (pod.metadata.namespace, pod.metadata.name)
        try:
            return self._wrapped(copy.deepcopy(pod), self._pod_job)
        except Exception as error:
            if isinstance(error, SettingError) and not self._mldiag_by_policy:
                self._pod_job = None
                raise
            self._say(f"{_ONLY_WATCHED} of this: {describe_error(error)}")
            return pod

    def cleanup(self, *arguments: Any, **options: Any) -> None:
        """The parent deletes the pod here."""
        self._seen = self._look()
        super().cleanup(*arguments, **options)

    def _wrapped(self, pod: Any, job: Job) -> Any:
        from airflow_provider_mldiag.compat import known_secrets
        from airflow_provider_mldiag.identity import fleet_settings
        from airflow_provider_mldiag.pods import wrapping
        from mldiag.remote import job_spec
        from mldiag.remote.finalizer import Finalizer

        container, settings = wrapping.container_of(pod, self.base_container_name), fleet_settings()
        wrapping.mark(pod, job)
        if not container.command:
            self._say(f"{_ONLY_WATCHED} the image's entry point is unknown. Give it as cmds.")
        if not (container.command and self._has_a_shell):
            return pod
        if not job.settings.disable:
            wrapping.check_store(container, job.settings.store)
        source, volume = self.install_from or settings.install_from, None
        if source is None:
            source, volume = wrapping.offer_wheel(self.client, pod.metadata.namespace, self._say)
        source = None if source in (None, _IN_THE_IMAGE) else checked_source(source)
        job = self._in_pod(job, pod.metadata.name, container.image)
        masker = job.masker()
        masker.add(known_secrets())
        prefix = job_spec.prefix(job.masked(masker), source)
        if not job.settings.disable:
            Finalizer(job.masked(masker), masker, self._say).point_from_home(None)
        wrapping.wrap(
            pod, container, prefix, volume, self.store_secret or settings.store_secret, known_secrets()
        )
        return pod

    def _in_pod(self, job: Job, name: str, image: str | None) -> Job:
        return dataclasses.replace(
            job,
            settings=dataclasses.replace(job.settings, image=image),
            host=name,
            command=tuple(map(str, (*self.cmds, *self.arguments))),
            skip_exit_codes=tuple(code for code in range(256) if code in self.skip_on_exit_code),
        )

    def _watched(self, context: Context, work: Callable[[], Any]) -> Any:
        try:
            result = work()
        except BaseException as error:
            if any(kind.__name__ == "TaskDeferred" for kind in type(error).__mro__):
                raise
            self._seen = self._seen or self._look()
            if not self._lacked_a_shell():
                raise_with_verdict(error, self._conclude(context, error))
                raise
        else:
            self._conclude(context, None)
            return result
        self._say(f"{_ONLY_WATCHED} the image has no sh. The pod starts again as it was written.")
        self._has_a_shell = False
        self.pod = self.remote_pod = self.pod_request_obj = self._seen = None
        version_compat.allow_parents_execute(self)
        return self._watched(context, lambda: super(MLDiagKubernetesPodOperator, self).execute(context))

    def _lacked_a_shell(self) -> bool:
        """And it was we who asked for one."""
        from mldiag.remote.job_spec import MARK

        containers = self._seen.pod["spec"]["containers"] if self._seen and self._seen.lacks_a_shell else ()
        return any(MARK in container.get("command", ()) for container in containers)

    def _look(self) -> PodSnapshot | None:
        from airflow_provider_mldiag.pods.inspection import look

        if self.pod is not None:  # it may be that of an earlier try
            self._place = (self.pod.metadata.namespace, self.pod.metadata.name)
        if self._pod_job is None or self._place is None:
            return None
        try:
            return look(self.client, *self._place, self.base_container_name, with_log=bool(self.get_logs))
        except Exception as error:
            self._say(f"warning: the pod's status cannot be read: {_describe(error)}")
            return None

    def _conclude(self, context: Context, error: BaseException | None) -> Verdict | None:
        from airflow_provider_mldiag.compat import known_secrets
        from airflow_provider_mldiag.pods import wrapping
        from mldiag.remote.kubernetes.backend import conclude
        from mldiag.remote.kubernetes.pod_status import PodSnapshot

        try:
            seen = self._seen or (self._look() if error is None else None)
            if seen is None and self.pod is None and self.remote_pod is None:
                seen = PodSnapshot(self.base_container_name)
            if self._pod_job is None or self._pod_job.settings.disable or seen is None or self._place is None:
                return None
            if seen.is_running and (now := self._look()) and now.is_running:
                return None  # it is kept, and its agent has the last word
            job = self._in_pod(self._pod_job, self._place[1], self.image)
            job = wrapping.as_marked(job, seen.pod.get("metadata", {}).get("annotations", {}))
            masker = job.masker()
            masker.add(known_secrets())
            for container in seen.pod.get("spec", {}).get("containers", ()):
                variables = container.get("env") or ()
                masker.learn_environment({each["name"]: each.get("value") or "" for each in variables})
            ending = conclude(job.masked(masker), seen, _blame(error), masker, self._say)
        except Exception as fault:
            self._say(f"warning: there is no verdict: {describe_error(fault)}")
            return None
        self._end_run(context, ending.last_metrics)
        if ending.verdict and (ending.is_news or not self.get_logs):
            for line in ending.verdict.lines():
                self._say(line)
        return ending.verdict


def _blame(error: BaseException | None) -> str | None:
    """The first in the chain: the parent's clean-up raises one of its own, which holds the whole spec."""
    chain = [each for each in _chain(error) if "returned a failure" not in str(each)]
    if not chain or any(map(is_stop_request, chain)):
        return None
    if any(isinstance(e, version_compat.AirflowTaskTimeout) or "execution_timeout" in str(e) for e in chain):
        return "AirflowTaskTimeout: the task has reached its execution_timeout."
    return _describe(chain[-1])


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def _describe(error: BaseException) -> str:
    try:
        return f"ApiException: ({error.status}) {json.loads(error.body)['message']}"  # type: ignore[attr-defined]
    except (AttributeError, KeyError, TypeError, ValueError):
        return describe_error(error).strip().rpartition("\n")[2]
