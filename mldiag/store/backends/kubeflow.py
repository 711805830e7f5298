"""``minio://``, KFP's own object store. Its launcher does not tell a step the address or the login.

So they are found as the launcher finds them: by the service's name, and in a secret that steps may read.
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
_SECONDS = 10


def check_reach(options: Options) -> None:
    """Without an address the driver would ask Amazon for a bucket of that name."""
    if not (options.get("endpoint_url") or _named_endpoint() or _in_a_pod()):
        raise SettingError(
            "minio:// is KFP's own store, whose address is known only inside its cluster. Elsewhere, set "
            "AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def completed(options: Options) -> Options:
    check_reach(options)
    if options.get("endpoint_url"):
        return options
    # In a step, the AWS variables are the job's own, and meant for another store.
    if _named_endpoint() and not (_in_a_pod() and "KFP_POD_NAME" in os.environ):
        return {**options, "endpoint_url": _named_endpoint()}
    login = options if "key" in options else from_secret(_read_secret(), "s3", f"The secret {SECRET}")
    return {"client_kwargs": {"region_name": REGION}, **login, "endpoint_url": endpoint()}


def endpoint() -> str:
    """Inside the cluster. Kubernetes sets these variables only in the service's own namespace."""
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
    """One request does not justify Kubernetes' client in every training image."""
    import http.client
    import ssl

    token, namespace = ((_account() / name).read_text().strip() for name in ("token", "namespace"))
    server = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ.get("KUBERNETES_SERVICE_PORT", 443)),
        timeout=_SECONDS,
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
