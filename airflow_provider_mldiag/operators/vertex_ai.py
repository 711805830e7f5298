"""Drop-in forms of the Google provider's operators for Vertex AI.

The parent submits the job, as it does before a deferral, and keeps its links. mldiag follows the job,
and hands its end to the parent's ``execute_complete``.
"""

# mypy: disable-error-code="misc"
from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.exceptions import TaskDeferred  # type: ignore[attr-defined,unused-ignore]
from airflow.providers.google.cloud.links import vertex_ai as links
from airflow.providers.google.cloud.operators.vertex_ai import custom_job, pipeline_job

from airflow_provider_mldiag import version_compat
from airflow_provider_mldiag.operators.base import TEMPLATE_FIELDS
from airflow_provider_mldiag.operators.vertex_base import VertexOperator
from mldiag.vertex.service import CUSTOM_JOBS, PIPELINE_JOBS, TRAINING_PIPELINES

if TYPE_CHECKING:
    from airflow.sdk import Context

    from mldiag.job import Job
    from mldiag.vertex.follower import Follower
    from mldiag.vertex.wrapping import Wrapping

# The parent's XCom for the id, its link and that link's field, and the key of the job in its trigger's event.
_OF_THE_PARENT = {
    CUSTOM_JOBS: ("custom_job_id", links.VertexAICustomJobLink, "custom_job_id", "custom_job"),
    TRAINING_PIPELINES: ("training_id", links.VertexAITrainingLink, "training_id", "job"),
    PIPELINE_JOBS: ("pipeline_job_id", links.VertexAIPipelineJobLink, "pipeline_id", "job"),
}


class _DropIn(VertexOperator):
    execute_complete: Any

    def _submit(self, context: Context, follower: Follower) -> None:
        if not follower.take_over(self._kind):
            follower.make(self._kind, lambda: self._create(context, follower))
        assert follower.state is not None
        key, link, field, _ = _OF_THE_PARENT[self._kind]
        own_id = follower.state.name.rpartition("/")[2]
        context["ti"].xcom_push(key=key, value=own_id)
        link.persist(context=context, **{field: own_id})

    def _create(self, context: Context, follower: Follower) -> str:
        vertex = follower.vertex
        vertex.direct_the_sdk()
        with contextlib.ExitStack() as undo:
            changes = {"deferrable": True, **self._changes(follower, undo)}
            undo.callback(vars(self).update, {name: getattr(self, name) for name in changes})
            vars(self).update(changes)
            version_compat.allow_parents_execute(self)
            try:
                super(VertexOperator, self).execute(context)
            except TaskDeferred as deferral:
                own_id = deferral.trigger.job_id  # type: ignore[attr-defined,unused-ignore]
        return f"projects/{vertex.project}/locations/{vertex.location}/{self._kind}/{own_id}"

    def _changes(self, follower: Follower, undo: contextlib.ExitStack) -> dict[str, Any]:
        """The parent's arguments, as they are to be while it submits."""
        raise NotImplementedError

    def _result(self, context: Context, follower: Follower) -> Any:
        assert follower.state is not None
        message = follower.vertex.message(follower.state.name)
        event = {"status": "success", "message": f"{follower.state.name} has succeeded."}
        return self.execute_complete(
            context, {**event, _OF_THE_PARENT[self._kind][3]: type(message).to_dict(message)}
        )


class _Training(_DropIn):
    _kind = TRAINING_PIPELINES

    def _describe(self, job: Job) -> Job:
        own: Any = self
        program = getattr(own, "command", None) or [
            getattr(own, "python_module_name", None) or getattr(own, "script_path", "")
        ]
        settings = dataclasses.replace(job.settings, image=own.container_uri)
        return dataclasses.replace(
            job, settings=settings, command=tuple(map(str, [*program, *(own.args or ())]))
        )

    def _changes(self, follower: Follower, undo: contextlib.ExitStack) -> dict[str, Any]:
        from mldiag.vertex.training import bucket_folder

        own: Any = self
        staging = own.staging_bucket and bucket_folder(own.staging_bucket)
        wrapping = follower.wrapping(staging, own.tensorboard, self.cloud_profiler)
        variables = own.environment_variables or {}
        shown = [*getattr(own, "command", ()), *(own.args or ()), *variables.values()]
        return {
            "labels": {**(own.labels or {}), **follower.labels},
            "environment_variables": {**variables, **wrapping.variables(shown)},
            **self._program(wrapping, undo),
        }

    def _program(self, wrapping: Wrapping, undo: contextlib.ExitStack) -> dict[str, Any]:
        raise NotImplementedError


def _fields(parent: Any) -> Sequence[str]:
    return (*parent.template_fields, *TEMPLATE_FIELDS)


def _links(parent: Any) -> Any:
    return (*parent.operator_extra_links, *VertexOperator.operator_extra_links)


class MLDiagCreateCustomContainerTrainingJobOperator(
    _Training, custom_job.CreateCustomContainerTrainingJobOperator
):
    template_fields = _fields(custom_job.CreateCustomContainerTrainingJobOperator)
    operator_extra_links = _links(custom_job.CreateCustomContainerTrainingJobOperator)

    def _program(self, wrapping: Wrapping, undo: contextlib.ExitStack) -> dict[str, Any]:
        if not self.command:
            self._say(
                "warning: without a command the image's entry point is unknown, so it runs without an agent"
            )
        return {"command": [*wrapping.prefix, *self.command]} if self.command else {}


class MLDiagCreateCustomPythonPackageTrainingJobOperator(
    _Training, custom_job.CreateCustomPythonPackageTrainingJobOperator
):
    template_fields = _fields(custom_job.CreateCustomPythonPackageTrainingJobOperator)
    operator_extra_links = _links(custom_job.CreateCustomPythonPackageTrainingJobOperator)

    def _program(self, wrapping: Wrapping, undo: contextlib.ExitStack) -> dict[str, Any]:
        from mldiag.vertex.wrapping import STARTER

        given, starter = self.python_package_gcs_uri, wrapping.starter_package(self.python_module_name)
        packages = [given] if isinstance(given, str) else list(given)
        return {"python_package_gcs_uri": [*packages, starter], "python_module_name": STARTER}


class MLDiagCreateCustomTrainingJobOperator(_Training, custom_job.CreateCustomTrainingJobOperator):
    template_fields = _fields(custom_job.CreateCustomTrainingJobOperator)
    operator_extra_links = _links(custom_job.CreateCustomTrainingJobOperator)

    def _program(self, wrapping: Wrapping, undo: contextlib.ExitStack) -> dict[str, Any]:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
        return {"script_path": str(wrapping.starter_script(Path(self.script_path), folder))}


class MLDiagCreateCustomJobOperator(_DropIn, custom_job.CreateCustomJobOperator):
    """``staging_bucket`` is for mldiag's own files. By default they go beside a gs:// store."""

    template_fields = (*_fields(custom_job.CreateCustomJobOperator), "staging_bucket")
    operator_extra_links = _links(custom_job.CreateCustomJobOperator)

    def __init__(self, *, staging_bucket: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.staging_bucket = staging_bucket

    def _create(self, context: Context, follower: Follower) -> str:
        """Not through the parent, whose own repeats would submit twice if an answer were lost."""
        from mldiag.vertex.follower import as_message
        from mldiag.vertex.training import bucket_folder

        message = as_message(self.custom_job)
        follower.wrap(
            message, self.staging_bucket and bucket_folder(self.staging_bucket), self.cloud_profiler
        )
        return follower.vertex.create(message)


class MLDiagRunPipelineJobOperator(_DropIn, pipeline_job.RunPipelineJobOperator):
    """This task's schedule, be it its own, a plan's or the trigger's, goes to the pipeline's steps."""

    template_fields = _fields(pipeline_job.RunPipelineJobOperator)
    operator_extra_links = _links(pipeline_job.RunPipelineJobOperator)
    _kind = PIPELINE_JOBS

    def _changes(self, follower: Follower, undo: contextlib.ExitStack) -> dict[str, Any]:
        from mldiag.plans.choice import TRIGGER_KEY

        job, given = follower.job, self.parameter_values or {}
        chosen = {TRIGGER_KEY: job.settings.profile} if "profile" in job.given else {}
        return {"labels": {**(self.labels or {}), **follower.labels}, "parameter_values": {**chosen, **given}}

    def _submit(self, context: Context, follower: Follower) -> None:
        with _naming_a_plain_pipeline():
            super()._submit(context, follower)


@contextlib.contextmanager
def _naming_a_plain_pipeline() -> Iterator[None]:
    from mldiag.model.errors import SettingError
    from mldiag.plans.choice import TRIGGER_KEY

    try:
        yield
    except ValueError as error:
        if TRIGGER_KEY not in str(error):
            raise
        raise SettingError(
            "The pipeline takes no schedule. Compile it after mldiag_kfp.instrument."
        ) from error
