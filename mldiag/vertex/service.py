"""Vertex AI, Cloud Logging and Cloud Storage, through Google's clients. Resources come as JSON."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import itertools
import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mldiag.model.errors import SettingError
from mldiag.publish.google.rest import Data, timestamp

CUSTOM_JOBS, TRAINING_PIPELINES, PIPELINE_JOBS = "customJobs", "trainingPipelines", "pipelineJobs"
_NOUNS = {CUSTOM_JOBS: "custom_job", TRAINING_PIPELINES: "training_pipeline", PIPELINE_JOBS: "pipeline_job"}
_SECONDS, _SECONDS_OF_RETRIES, _CREATIONS = 60, 120, 4
_LOG_LINES = 2000  # in two requests: a project may read its logs only 60 times a minute


class LogLine(NamedTuple):
    time: float
    replica: str  # or "service"
    text: str


def check_installed() -> None:
    for name in ("google", "google.cloud", "google.cloud.aiplatform", "google.cloud.logging"):
        if importlib.util.find_spec(name) is None:
            raise SettingError("Vertex AI needs Google's clients. Install mldiag with its 'vertex' extra.")


def logs_query(job_name: str) -> str:
    return f'resource.type="ml_job" resource.labels.job_id="{job_name.rpartition("/")[2]}"'


class Vertex:
    """Methods raise Google's own exceptions."""

    def __init__(
        self, project: str, location: str, credentials: Any = None, endpoint: str | None = None
    ) -> None:
        self.project, self.location, self._credentials, self._endpoint = (
            project,
            location,
            credentials,
            endpoint,
        )
        self._parent = f"projects/{project}/locations/{location}"

    def direct_the_sdk(self) -> None:
        """Its high-level classes take an endpoint only from their global configuration."""
        if self._endpoint:
            sdk = importlib.import_module("google.cloud.aiplatform")
            sdk.init(project=self.project, api_endpoint=self._endpoint, api_transport="rest")

    def get(self, name: str) -> Data:
        return _as_json(self.message(name))

    def message(self, name: str) -> Any:
        return self._method("get", name.split("/")[-2])(name=name, **_patiently())

    def cancel(self, name: str) -> None:
        from google.api_core import exceptions

        with contextlib.suppress(exceptions.BadRequest):  # it has ended
            self._method("cancel", name.split("/")[-2])(name=name, **_patiently())

    def find(self, kind: str, labels: Mapping[str, str]) -> list[Data]:
        """The newest last."""
        wanted = " AND ".join(f'labels.{key}="{value}"' for key, value in labels.items())
        pages = self._method("list", kind, "s")({"parent": self._parent, "filter": wanted}, **_patiently())
        return [_as_json(each) for each in sorted(pages, key=lambda each: each.create_time)]

    def create(self, custom_job: Any) -> str:
        made = self._method("create", CUSTOM_JOBS)(
            parent=self._parent, custom_job=custom_job, timeout=_SECONDS
        )
        return str(made.name)

    def make_once(self, kind: str, own_labels: Mapping[str, str], create: Callable[[], str]) -> str:
        """The API cannot tell a repeated request from a new one, so the labels must."""
        for left in reversed(range(_CREATIONS)):
            try:
                return create()
            except Exception as error:
                if not is_passing(error) or "quota metrics exceed" in str(error):
                    raise
                time.sleep(2 ** (_CREATIONS - left - 1))
                if made := self.find(kind, own_labels):
                    return str(made[-1]["name"])
                if not left:
                    raise
        raise AssertionError

    def log(self, job_name: str, since: float) -> list[LogLine]:
        """Its last lines, in order."""
        from google.cloud import logging

        options = {"client_options": {"api_endpoint": self._endpoint}} if self._endpoint else {}
        client = logging.Client(
            project=self.project, credentials=self._credentials, _use_grpc=False, **options
        )
        query = f'{logs_query(job_name)} timestamp>="{timestamp(since - 60)}"'

        def read() -> list[Any]:
            entries = client.list_entries(filter_=query, order_by=logging.DESCENDING, page_size=1000)
            return list(itertools.islice(entries, _LOG_LINES))

        return [
            LogLine(
                each.timestamp.timestamp(),
                each.resource.labels.get("task_name", "service"),
                _text(each.payload),
            )
            for each in reversed(_patiently()["retry"](read)())
        ]

    def stage(self, folder: str, name: str, data: bytes) -> str:
        """Under its content's digest, so that it is uploaded once and never changes under a job."""
        from google.cloud import storage  # type: ignore[attr-defined,unused-ignore]

        address = f"{folder}/mldiag-staging/{hashlib.sha256(data).hexdigest()[:24]}/{name}"
        bucket, _, path = address.removeprefix("gs://").partition("/")
        blob = storage.Client(self.project, self._credentials).bucket(bucket).blob(path)
        if not blob.exists():
            blob.upload_from_string(data, "application/octet-stream")
        return address

    def _method(self, verb: str, kind: str, plural: str = "") -> Any:
        client = self._jobs if kind == CUSTOM_JOBS else self._pipelines
        return getattr(client, f"{verb}_{_NOUNS[kind]}{plural}")

    @functools.cached_property
    def _jobs(self) -> Any:
        return self._client("JobServiceClient")

    @functools.cached_property
    def _pipelines(self) -> Any:
        return self._client("PipelineServiceClient")

    def _client(self, name: str) -> Any:
        """Over REST, because gRPC does not survive the forks of Airflow's workers."""
        kind = getattr(importlib.import_module("google.cloud.aiplatform_v1"), name)
        address = self._endpoint or f"{self.location}-aiplatform.googleapis.com"
        return kind(credentials=self._credentials, transport="rest", client_options={"api_endpoint": address})


def is_passing(error: BaseException) -> bool:
    from google.api_core import exceptions
    from google.auth.exceptions import RefreshError, TransportError
    from requests import RequestException

    if isinstance(error, RefreshError):  # a metadata server's outage and IAM's are not marked as retryable
        busy = re.search(r'"code":\s*(429|5\d\d)', " ".join(map(str, error.args)))
        return bool(error.retryable or busy or isinstance(error.__cause__, TransportError))
    kinds = (
        exceptions.TooManyRequests,
        exceptions.ServerError,
        exceptions.RetryError,
        TransportError,
        RequestException,
    )
    return isinstance(error, kinds)


def _patiently() -> dict[str, Any]:
    from google.api_core.retry import Retry

    return {
        "retry": Retry(is_passing, initial=0.5, maximum=20, timeout=_SECONDS_OF_RETRIES),
        "timeout": _SECONDS,
    }


def _as_json(message: Any) -> Data:
    return dict(json.loads(type(message).to_json(message, use_integers_for_enums=False)))


def _text(payload: object) -> str:
    told = payload.get("message", payload) if isinstance(payload, Mapping) else payload
    return (told if isinstance(told, str) else json.dumps(told, default=str)).removesuffix("\n")
