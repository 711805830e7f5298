"""Puts the agent before a container's command, and gives the pod what that needs."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Any

from kubernetes.client import models as k8s
from kubernetes.client.exceptions import ApiException

from mldiag.job import Job
from mldiag.model.errors import SettingError
from mldiag.remote import job_spec, wheel
from mldiag.store.backends.credentials import SECRET_FOLDER_VARIABLE

ATTEMPT = "mldiag/attempt"  # an annotation: a later try may take over a pod that is still running
_FOLDER = "/var/run/mldiag"


def container_of(pod: Any, name: str) -> Any:
    return next((each for each in pod.spec.containers if each.name == name), pod.spec.containers[0])


def mark(pod: Any, job: Job) -> None:
    pod.metadata.annotations = {
        **(pod.metadata.annotations or {}),
        ATTEMPT: f"{job.try_number} {job.attempt}",
    }


def as_marked(job: Job, annotations: dict[str, str]) -> Job:
    number, _, attempt = annotations.get(ATTEMPT, "").partition(" ")
    return dataclasses.replace(job, attempt=attempt, try_number=int(number)) if number.isdecimal() else job


def check_store(container: Any, store: str) -> None:
    mounts = [mount.mount_path for mount in container.volume_mounts or ()]
    if "://" not in store and not any(PurePosixPath(store).is_relative_to(path) for path in mounts):
        raise SettingError(
            f"The store {store} would be inside the pod, and end with it. Set store to an object store, or "
            "mount a shared volume at that path."
        )


def offer_wheel(client: Any, namespace: str, say: Callable[[str], None]) -> tuple[str | None, Any]:
    """This worker's own mldiag, in a ConfigMap that all of its pods share: its source, and the volume."""
    data = wheel.build()
    digest = hashlib.sha256(data).hexdigest()
    name = f"mldiag-{digest[:16]}"
    body = {
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "mldiag"}},
        "immutable": True,
        "binaryData": {wheel.NAME: base64.b64encode(data).decode()},
    }
    try:
        client.create_namespaced_config_map(
            namespace, body, _preload_content=False, _request_timeout=30
        ).read()
    except Exception as error:
        if not isinstance(error, ApiException) or error.status != 409:
            say(
                f"the image must have mldiag, because no ConfigMap can be made in {namespace} "
                f"({getattr(error, 'reason', type(error).__name__)}). Allow that, or set install_from."
            )
            return None, None
    volume = k8s.V1Volume(
        name="mldiag-wheel", config_map=k8s.V1ConfigMapVolumeSource(name=name, optional=True)
    )
    return f"file://{_FOLDER}/{volume.name}/{wheel.NAME}#sha256={digest}", volume


def wrap(
    pod: Any, container: Any, prefix: list[str], volume: Any, store_secret: str | None, secrets: Iterable[str]
) -> None:
    """Lists are replaced, not changed: they may be the operator's own arguments."""
    texts = [*container.command, *(container.args or ()), *(each.value or "" for each in container.env or ())]
    variables = job_spec.masked_variables(secrets, texts)
    volumes = [volume] if volume else []
    if store_secret:
        # Optional, or a missing one would keep the pod from starting. As files, the job's own login stays.
        source = k8s.V1SecretVolumeSource(secret_name=store_secret, optional=True)
        volumes.append(k8s.V1Volume(name="mldiag-store", secret=source))
        variables[SECRET_FOLDER_VARIABLE] = f"{_FOLDER}/mldiag-store"
    mounts = [
        k8s.V1VolumeMount(name=v.name, mount_path=f"{_FOLDER}/{v.name}", read_only=True) for v in volumes
    ]
    container.command = [*prefix, *container.command]
    container.env = [*(container.env or ()), *(k8s.V1EnvVar(name=k, value=v) for k, v in variables.items())]
    container.volume_mounts = [*(container.volume_mounts or ()), *mounts]
    pod.spec.volumes = [*(pod.spec.volumes or ()), *volumes]
