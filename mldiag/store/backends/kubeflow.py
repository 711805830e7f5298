"""Finds the address and credentials of ``minio://``, KFP's own object store.

KFP's launcher passes neither to a step. They are found as the launcher finds them: by the service's name, and
in a secret that steps may read.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import socket
from pathlib import Path

from mldiag.model.errors import SettingError, StoreError
from mldiag.store.backends.credentials import Options, from_secret
from mldiag.text import decode_text

SECRET = "mlpipeline-minio-artifact"
REGION = "minio"
_SERVICES = ("seaweedfs.kubeflow", "minio-service.kubeflow")  # from KFP 2.16, and before
_PORT = 9000
_TIMEOUT_SECONDS = 10


def check_endpoint_known(options: Options) -> None:
    """Raises SettingError if the store's address is unknown, because the driver would then ask Amazon."""
    if not (options.get("endpoint_url") or _named_endpoint() or _in_a_pod()):
        raise SettingError(
            "minio:// is KFP's own store, whose address is known only inside its cluster. Elsewhere, set "
            "AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def with_endpoint(options: Options) -> Options:
    """Returns the options with the store's endpoint, and its credentials if they have none."""
    check_endpoint_known(options)
    if options.get("endpoint_url"):
        return options
    # In a step, the AWS variables are the job's own, and meant for another store.
    if _named_endpoint() and not (_in_a_pod() and "KFP_POD_NAME" in os.environ):
        return {**options, "endpoint_url": _named_endpoint()}
    login = options if "key" in options else from_secret(_read_secret(), "s3", f"The secret {SECRET}")
    return {"client_kwargs": {"region_name": REGION}, **login, "endpoint_url": endpoint()}


def endpoint() -> str:
    """Returns the store's URL inside the cluster."""
    # Kubernetes sets these variables only in the service's own namespace.
    if host := os.environ.get("MINIO_SERVICE_SERVICE_HOST"):
        return _url("http", host, os.environ.get("MINIO_SERVICE_SERVICE_PORT", _PORT))
    if host := os.environ.get("SEAWEEDFS_SERVICE_HOST"):
        return _url("http", host, _PORT)  # its first port, and so its _PORT variable, is not S3's
    for host in _SERVICES:
        with contextlib.suppress(OSError):
            socket.getaddrinfo(host, _PORT)
            return _url("http", host, _PORT)
    raise StoreError(f"Neither {' nor '.join(_SERVICES)} exists. Give the store's endpoint with its login.")


def _named_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def _account() -> Path:
    return Path(os.environ.get("MLDIAG_SERVICE_ACCOUNT") or "/var/run/secrets/kubernetes.io/serviceaccount")


def _in_a_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and os.path.exists(_account() / "token")


def _url(scheme: str, host: str, port: object) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _read_secret() -> dict[str, str]:
    """Fetches the secret over HTTPS. One request does not justify a Kubernetes client in every image."""
    import http.client
    import ssl

    token, namespace = ((_account() / name).read_text().strip() for name in ("token", "namespace"))
    server = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ.get("KUBERNETES_SERVICE_PORT", 443)),
        timeout=_TIMEOUT_SECONDS,
        context=ssl.create_default_context(cafile=_account() / "ca.crt"),
    )
    with contextlib.closing(server):
        path = f"/api/v1/namespaces/{namespace}/secrets/{SECRET}"
        server.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        answer = server.getresponse()
        if answer.status != 200:
            raise StoreError(
                f"Kubernetes answered {answer.status} {answer.reason} for the secret {namespace}/{SECRET}. "
                "Let the pod's service account get it, or name another login in MLDIAG_STORE_CREDENTIALS"
            )
        data = json.load(answer).get("data", {})
    return {key: decode_text(base64.b64decode(value)) for key, value in data.items()}
