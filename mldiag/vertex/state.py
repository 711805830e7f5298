"""What a custom job, a training pipeline or a pipeline job says of itself."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from mldiag.model.quantities import format_seconds
from mldiag.publish.google.cloud_logging import explorer_url
from mldiag.publish.google.rest import Data
from mldiag.publish.google.vertex_tensorboard import experiment_url
from mldiag.remote.kubernetes.pod_status import seconds
from mldiag.vertex.service import PIPELINE_JOBS, Vertex, logs_query

JOB, LOGS, TENSORBOARD, PROFILER = "Vertex AI job", "Cloud Logging", "Vertex AI TensorBoard", "Cloud Profiler"
TIMED_OUT = "AirflowTaskTimeout: the task has reached its execution_timeout."
_ENDS = ("SUCCEEDED", "PARTIALLY_SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")


@dataclass(frozen=True)
class State:
    """``job`` is the custom job that does the work of ``resource``, or else that itself."""

    resource: Data
    job: Data

    @classmethod
    def read(cls, vertex: Vertex, name: str) -> State:
        resource = vertex.get(name)
        backing = (resource.get("trainingTaskMetadata") or {}).get("backingCustomJob")
        return cls(resource, vertex.get(backing) if backing else resource)

    @property
    def name(self) -> str:
        return str(self.resource["name"])

    @property
    def word(self) -> str:
        return _word(self.resource if _word(self.resource) in (*_ENDS, "CANCELLING") else self.job)

    @property
    def has_ended(self) -> bool:
        return _word(self.resource) in _ENDS

    @property
    def has_succeeded(self) -> bool:
        return _word(self.resource) == "SUCCEEDED"

    @property
    def created_at(self) -> float:
        return seconds(self.resource.get("createTime")) or time.time()

    @property
    def ended_at(self) -> float:
        return seconds(self.resource.get("endTime")) or time.time()

    def reason_to_give_up(self, pending_timeout: float | None, deadline: float | None) -> str | None:
        now = time.time()
        late = deadline is not None and now >= deadline
        waited = now - self.created_at
        # One that has run waits again after a preemption, and has work to lose.
        never_ran = self.word in ("QUEUED", "PENDING") and "startTime" not in self.job
        if self.has_ended:
            return None
        if never_ran and (late or waited > (pending_timeout or waited)):
            return f"The job was still waiting for its machines after {format_seconds(round(waited))}."
        return TIMED_OUT if late else None

    def troubles(self) -> list[str]:
        error = self.job.get("error") or self.resource.get("error") or {}
        # The link to its logs is long, and holds words such as "error".
        message = re.sub(
            r"To find out more.*?https://\S+", "", error.get("message", ""), flags=re.DOTALL
        ).strip()
        limit = float(self.job.get("jobSpec", {}).get("scheduling", {}).get("timeout", "inf").rstrip("s"))
        if self.ended_at - (seconds(self.job.get("startTime")) or self.ended_at) >= limit:
            return [f"The job has reached its timeout of {format_seconds(limit)}."]
        if self.word in ("CANCELLED", "CANCELLING") or not self.has_ended:
            return []
        # Quota and memory share a code, so only these two say more than their message.
        code = [f"code: {error['code']}"] if error.get("code") in (13, 14) else []
        return [*(message.splitlines() or [self.resource["state"]]), *code]

    def links(self, project: str) -> dict[str, str]:
        _, _, _, location, kind, own = self.job["name"].split("/")
        console = f"https://console.cloud.google.com/vertex-ai/locations/{location}"
        if kind == PIPELINE_JOBS:
            return {JOB: f"{console}/pipelines/runs/{own}?project={project}"}
        links = {JOB: f"{console}/training/{own}/cpu?project={project}"}
        if "jobSpec" in self.job:
            links[LOGS] = explorer_url(project, logs_query(self.job["name"]))
        if tensorboard := self.job.get("jobSpec", {}).get("tensorboard"):
            page = experiment_url(tensorboard, own)
            links |= {TENSORBOARD: page, PROFILER: f"{page}/#profile"}
        return links


def _word(resource: Data) -> str:
    return str(resource.get("state", "")).partition("_STATE_")[2]
