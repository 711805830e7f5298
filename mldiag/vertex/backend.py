"""The ``JobBackend`` of Vertex AI."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence

from mldiag.job import Job
from mldiag.model.states import describe_error
from mldiag.remote.backend import JobBackend
from mldiag.remote.finalizer import Finalizer, FinalResult
from mldiag.remote.follower_status import store_end
from mldiag.remote.snapshot import JobSnapshot, RemoteLogLine
from mldiag.vertex.client import CUSTOM_JOBS, PRIMARY_REPLICA, VertexClient, is_transient
from mldiag.vertex.job_state import RUN_LABEL, labels_of, snapshot_of


@dataclasses.dataclass
class VertexBackend(JobBackend):
    """Runs one ``kind`` of Vertex AI resource. A job's name is its resource name."""

    title = "Vertex AI"
    is_transient = staticmethod(is_transient)

    client: VertexClient
    # Creates the resource with ``labels_of(job)``, and returns its name. Only ``submit`` needs it.
    create: Callable[[Job], str] | None = None
    kind: str = CUSTOM_JOBS

    def with_placement(self, job: Job) -> Job:
        """Return the job to follow: on the primary replica, and published to this project by default."""
        job = job.with_settings(
            google_project=job.settings.google_project or self.client.project,
            google_location=job.settings.google_location or self.client.location,
        )
        return dataclasses.replace(job, host=PRIMARY_REPLICA)

    def submit(self, job: Job) -> str:
        create = self.create
        assert create is not None
        return self.client.create_once(self.kind, labels_of(job), lambda: create(job))

    def observe(self, name: str) -> JobSnapshot:
        resource = self.client.get(name)
        backing = (resource.get("trainingTaskMetadata") or {}).get("backingCustomJob")
        return snapshot_of(resource, self.client.get(backing) if backing else resource, self.client.project)

    def read_log(self, snapshot: JobSnapshot) -> list[RemoteLogLine]:
        job = snapshot.description or {}
        lines = self.client.read_log(job["name"], snapshot.created_at) if "jobSpec" in job else []
        return [RemoteLogLine(*line) for line in lines]

    def cancel(self, name: str) -> None:
        self.client.cancel(name)

    def finalize(
        self, finalizer: Finalizer, snapshot: JobSnapshot, log: Sequence[RemoteLogLine], reason: str | None
    ) -> FinalResult:
        """Attribute a failure to the replica that Vertex AI's error names."""
        problems, host = [reason] if reason else snapshot.problems, None
        if named := re.search(r"\b(workerpool\d+)(-\d+)?", " ".join(problems)):
            # If it names only a pool, it means the replica that was killed before it could store its end.
            pool, agents = f"{named[1]}-", finalizer.agents.values()
            killed = [agent.host for agent in agents if agent.host.startswith(pool) and not agent.outcome]
            host = named[0] if named[2] else min(killed, default=f"{pool}0")
        return store_end(finalizer, snapshot, log, problems, host)

    def find(self, run_id: str) -> str | None:
        return self.client.find_newest(self.kind, {RUN_LABEL: run_id})

    def explain(self, error: BaseException) -> str:
        """Return the error as its traceback would end, since that is what the failure rules know."""
        text = re.sub(r"\b(GET|POST) https?://\S+ ", "", describe_error(error))
        quota = re.search(r"The following quota metrics.*", text)  # a 429, but not a rate limit
        return quota[0] if quota else f"{type(error).__module__}.{text}".removeprefix("builtins.")
