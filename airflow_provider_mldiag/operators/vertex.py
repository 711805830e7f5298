"""A Vertex AI custom job, from a folder of code or from a container."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_provider_mldiag.operators.base import TEMPLATE_FIELDS
from airflow_provider_mldiag.operators.vertex_base import VertexOperator
from airflow_provider_mldiag.version_compat import conf
from mldiag.vertex.training import Training

if TYPE_CHECKING:
    from airflow.sdk import Context

    from mldiag.job import Job
    from mldiag.vertex.follower import Follower

_OF_THE_JOB = tuple(
    field.name
    for field in dataclasses.fields(Training)
    if field.name not in ("project", "location", "cloud_profiler", "pending_timeout")
)


class MLDiagVertexJobOperator(VertexOperator):
    """The fields of ``mldiag.vertex.Training``, with ``project_id`` and ``region`` as in Google's operators.

    It returns the job's resource name.
    """

    template_fields: Sequence[str] = ("project_id", "region", "gcp_conn_id", *_OF_THE_JOB, *TEMPLATE_FIELDS)

    def __init__(
        self,
        *,
        region: str,
        staging_bucket: str,
        image: str,
        project_id: str | None = None,
        source: str | None = None,
        module: str | None = None,
        requirements: Sequence[str] = (),
        command: Sequence[str] = (),
        args: Sequence[object] = (),
        env: Mapping[str, object] | None = None,
        machine_type: str = "n1-standard-4",
        accelerator_type: str | None = None,
        accelerator_count: int = 0,
        replicas: int = 1,
        service_account: str | None = None,
        tensorboard: str | None = None,
        output_dir: str | None = None,
        labels: Mapping[str, str] | None = None,
        job_spec: Mapping[str, Any] | None = None,
        pending_timeout: str | float | None = "2h",
        gcp_conn_id: str = "google_cloud_default",
        impersonation_chain: str | Sequence[str] | None = None,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        poll_interval: float = 15,
        **kwargs: Any,
    ) -> None:
        super().__init__(pending_timeout=pending_timeout, **kwargs)
        self.project_id, self.region, self.gcp_conn_id = project_id, region, gcp_conn_id
        self.impersonation_chain, self.deferrable, self.poll_interval = (
            impersonation_chain,
            deferrable,
            poll_interval,
        )
        self.staging_bucket, self.image, self.output_dir = staging_bucket, image, output_dir
        self.source, self.module, self.requirements = source, module, requirements
        self.command, self.args, self.env = command, args, env or {}
        self.machine_type, self.replicas = machine_type, replicas
        self.accelerator_type, self.accelerator_count = accelerator_type, accelerator_count
        self.service_account, self.tensorboard = service_account, tensorboard
        self.labels, self.job_spec = labels or {}, job_spec or {}
        checked = (region, staging_bucket, image, module, replicas, tensorboard, accelerator_count)
        if all(isinstance(each, (str, int, type(None))) and "{" not in str(each) for each in checked):
            self._training("any")  # a mistake fails the parse, unless a template or an XCom may mend it

    def _training(self, project: str) -> Training:
        given = {name: getattr(self, name) for name in _OF_THE_JOB}
        return Training(project=project, location=self.region, cloud_profiler=self.cloud_profiler, **given)

    def _describe(self, job: Job) -> Job:
        return self._training("any").described(job)

    def _submit(self, context: Context, follower: Follower) -> None:
        follower.submit(self._training(follower.vertex.project), Path(self._dag_file).parent)
        assert follower.state is not None
        self._push(context, "custom_job_id", follower.state.name.rpartition("/")[2])

    def _result(self, context: Context, follower: Follower) -> Any:
        return follower.state and follower.state.name
