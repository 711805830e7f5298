"""Requests to Google's APIs. Each is safe to repeat, and is repeated when the service is busy."""

from __future__ import annotations

import functools
from datetime import datetime, timezone
from typing import Any

from mldiag.model.errors import MLDiagError
from mldiag.model.states import describe_error

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_SECONDS = 30
_BUSY = (429, 500, 502, 503, 504)

Data = dict[str, Any]


class GoogleError(MLDiagError):
    def __init__(self, text: str, status: int | None = None) -> None:
        super().__init__(text)
        self.status = status


class Google:
    """``endpoint`` stands in for every service's own address."""

    def __init__(self, endpoint: str | None, credentials: Any = None) -> None:
        self._endpoint, self._credentials = endpoint, credentials

    def call(self, method: str, service: str, path: str, body: Data | None = None, **query: object) -> Data:
        """Raises GoogleError."""
        url = f"{self._endpoint or f'https://{service}.googleapis.com'}/{path}"
        try:
            answer = self._session.request(method, url, json=body, params=query, timeout=_SECONDS)
        except Exception as error:
            raise GoogleError(f"{service} cannot be reached: {describe_error(error)}") from None
        try:
            found = dict(answer.json())
        except (ValueError, TypeError):
            found = {}
        if not answer.ok:
            told = found.get("error")
            message = told.get("message") if isinstance(told, dict) else answer.reason
            raise GoogleError(f"{service} answered {answer.status_code}: {message}", answer.status_code)
        return found

    @functools.cached_property
    def default_project(self) -> str | None:
        try:
            return str(self._default[1] or "") or None
        except Exception as error:
            raise GoogleError(describe_error(error)) from None

    @functools.cached_property
    def _default(self) -> Any:
        import google.auth

        return google.auth.default(SCOPES)

    @functools.cached_property
    def _session(self) -> Any:
        from google.auth.transport.requests import AuthorizedSession
        from requests.adapters import HTTPAdapter
        from urllib3.util import Retry

        session = AuthorizedSession(self._credentials or self._default[0])
        again = Retry(
            3, status_forcelist=_BUSY, allowed_methods=None, backoff_factor=0.5, raise_on_status=False
        )
        for scheme in ("https://", "http://"):
            session.mount(scheme, HTTPAdapter(max_retries=again))
        return session


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
