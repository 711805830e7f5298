"""Talks to Vertex AI, Cloud Logging and Cloud Storage through Google's clients."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import importlib.util
import itertools
import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from mldiag.model.errors import SettingError
from mldiag.publish.google.rest import Json, timestamp

PRIMARY_REPLICA = "workerpool0-0"
CUSTOM_JOBS, TRAINING_PIPELINES, PIPELINE_JOBS = "customJobs", "trainingPipelines", "pipelineJobs"
_NOUNS = {CUSTOM_JOBS: "custom_job", TRAINING_PIPELINES: "training_pipeline", PIPELINE_JOBS: "pipeline_job"}
_TIMEOUT, _RETRY_TIMEOUT, _CREATE_RETRIES = 60, 120, 3
_LOG_LINES = 2000  # in two requests: a project may read its logs only 60 times a minute


def check_installed() -> None:
    for name in ("google", "google.cloud", "google.cloud.aiplatform", "google.cloud.logging"):
        if importlib.util.find_spec(name) is None:
            raise SettingError("Vertex AI needs Google's clients. Install mldiag with its 'vertex' extra.")


def logs_query(job_name: str) -> str:
    return f'resource.type="ml_job" resource.labels.job_id="{job_name.rpartition("/")[2]}"'


@dataclasses.dataclass
class VertexClient:
    """Makes the requests for one project and region. Its methods raise Google's own exceptions."""

    project: str
    location: str
    credentials: Any = dataclasses.field(default=None, repr=False)
    endpoint: str | None = None
    _clients: dict[str, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def parent(self) -> str:
        return f"projects/{self.project}/locations/{self.location}"

    def configure_sdk(self) -> None:
        """Point the SDK's high-level classes at the endpoint, which they take only from a global setting."""
        if self.endpoint:
            sdk = importlib.import_module("google.cloud.aiplatform")
            sdk.init(project=self.project, api_endpoint=self.endpoint, api_transport="rest")

    def get(self, name: str) -> Json:
        message = self.get_message(name)
        return dict(json.loads(type(message).to_json(message, use_integers_for_enums=False)))

    def get_message(self, name: str) -> Any:
        return self._method("get", name.split("/")[-2])(name=name, **_with_retries())

    def cancel(self, name: str) -> None:
        from google.api_core import exceptions

        with contextlib.suppress(exceptions.BadRequest):  # the job has ended already
            self._method("cancel", name.split("/")[-2])(name=name, **_with_retries())

    def find_newest(self, kind: str, labels: Mapping[str, str]) -> str | None:
        """Return the name of the newest resource that has these labels."""
        wanted = " AND ".join(f'labels.{key}="{value}"' for key, value in labels.items())
        found = self._method("list", kind, "s")({"parent": self.parent, "filter": wanted}, **_with_retries())
        by_age = sorted(found, key=lambda each: each.create_time)
        return by_age[-1].name if by_age else None

    def create(self, custom_job: Any) -> str:
        create = self._method("create", CUSTOM_JOBS)
        return str(create(parent=self.parent, custom_job=custom_job, timeout=_TIMEOUT).name)

    def create_once(self, kind: str, labels: Mapping[str, str], create: Callable[[], str]) -> str:
        """Retry ``create``, unless the labels show that it took effect. The API has no request ids."""
        for failures in itertools.count():
            try:
                return create()
            except Exception as error:
                if not is_transient(error) or "quota metrics exceed" in str(error):
                    raise
                time.sleep(2**failures)
                if name := self.find_newest(kind, labels):
                    return name
                if failures == _CREATE_RETRIES:
                    raise
        raise AssertionError

    def read_log(self, job_name: str, since: float) -> list[tuple[float, str, str]]:
        """Return the last lines of a custom job's log in order, each as its time, text and replica."""
        from google.cloud import logging

        options = {"client_options": {"api_endpoint": self.endpoint}} if self.endpoint else {}
        client = logging.Client(
            project=self.project, credentials=self.credentials, _use_grpc=False, **options
        )
        query = f'{logs_query(job_name)} timestamp>="{timestamp(since - 60)}"'

        def read() -> list[Any]:
            entries = client.list_entries(filter_=query, order_by=logging.DESCENDING, page_size=1000)
            return list(itertools.islice(entries, _LOG_LINES))

        return [
            (
                each.timestamp.timestamp(),
                _text(each.payload),
                each.resource.labels.get("task_name", "service"),
            )
            for each in reversed(_with_retries()["retry"](read)())
        ]

    def stage(self, folder: str, name: str, data: bytes) -> str:
        """Upload a file under its digest, so that it never changes under a job, and return its address."""
        from google.cloud import storage  # type: ignore[attr-defined,unused-ignore]

        address = f"{folder}/mldiag-staging/{hashlib.sha256(data).hexdigest()[:24]}/{name}"
        bucket, _, path = address.removeprefix("gs://").partition("/")
        blob = storage.Client(self.project, self.credentials).bucket(bucket).blob(path)
        if not blob.exists():
            blob.upload_from_string(data, "application/octet-stream")
        return address

    def _method(self, verb: str, kind: str, plural: str = "") -> Any:
        client = self._client("Job" if kind == CUSTOM_JOBS else "Pipeline")
        return getattr(client, f"{verb}_{_NOUNS[kind]}{plural}")

    def _client(self, service: str) -> Any:
        """Return a REST client, because gRPC does not survive the forks of Airflow's workers."""
        if service not in self._clients:
            kind = getattr(importlib.import_module("google.cloud.aiplatform_v1"), f"{service}ServiceClient")
            options = {"api_endpoint": self.endpoint or f"{self.location}-aiplatform.googleapis.com"}
            self._clients[service] = kind(
                credentials=self.credentials, transport="rest", client_options=options
            )
        return self._clients[service]


def is_transient(error: BaseException) -> bool:
    """Return whether an error of Google's clients may go away by itself."""
    from google.api_core import exceptions
    from google.auth.exceptions import RefreshError, TransportError
    from requests import RequestException

    if isinstance(error, RefreshError):  # a metadata server's outage and IAM's are not marked as retryable
        busy = re.search(r'"code":\s*(429|5\d\d)', " ".join(map(str, error.args)))
        return bool(error.retryable or busy or isinstance(error.__cause__, TransportError))
    busy_errors = (exceptions.TooManyRequests, exceptions.ServerError, exceptions.RetryError)
    return isinstance(error, (*busy_errors, TransportError, RequestException))


def _with_retries() -> dict[str, Any]:
    from google.api_core.retry import Retry

    return {
        "retry": Retry(is_transient, initial=0.5, maximum=20, timeout=_RETRY_TIMEOUT),
        "timeout": _TIMEOUT,
    }


def _text(payload: object) -> str:
    message = payload.get("message", payload) if isinstance(payload, Mapping) else payload
    return (message if isinstance(message, str) else json.dumps(message, default=str)).removesuffix("\n")
