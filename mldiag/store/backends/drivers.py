"""The fsspec file system for a location, made anew with fresh credentials after it has failed."""

from __future__ import annotations

import math
import os
import threading
import time
from typing import Any

from mldiag.model.errors import SettingError
from mldiag.store.backends import credentials as logins
from mldiag.store.backends import kubeflow

_EXTRAS = {"s3": "s3", "gs": "google"}
_SHORTEST_LIFE = 2.0  # a store that is down must not cost a new client and a new login at each request

# By process too, since a client does not survive a fork.
_made: dict[tuple[int, str], tuple[float, Any, str]] = {}
_making: dict[tuple[int, str], threading.Lock] = {}


def check_driver(location: str) -> None:
    """Raises SettingError unless this interpreter could reach the location. Makes no request."""
    check_installed(location)
    if "://" in location:
        options = logins.options_for(location)
        if location.startswith("minio://"):
            kubeflow.check_reach(options)


def check_installed(location: str) -> None:
    if "://" not in location:
        return
    import fsspec

    scheme, protocol = location.partition("://")[0], logins.protocol_of(location)
    try:
        fsspec.get_filesystem_class(_driver_name(location))
    except ValueError:
        raise SettingError(f"fsspec has no driver for {scheme}://. Use a folder, s3:// or gs://.") from None
    except ImportError as error:
        fix = f"Install mldiag with its '{_EXTRAS[protocol]}' extra." if protocol in _EXTRAS else str(error)
        raise SettingError(f"The driver for {scheme}:// is not installed. {fix}") from None


def driver(location: str) -> tuple[Any, str]:
    """The file system, and the location's path in it."""
    import fsspec  # slow, and the job should not wait for it

    if "://" not in location:
        return fsspec.filesystem("file"), location.rstrip("/")
    if not fsspec.get_filesystem_class(_driver_name(location)).async_impl:
        return _connect(location)  # not safe to share: fsspec keeps one for each thread
    key = (os.getpid(), location)
    with _making.setdefault(key, threading.Lock()):
        made = _made.get(key) or (time.monotonic(), *_connect(location, skip_instance_cache=True))
        _made[key] = made
    return made[1], made[2]


def _connect(location: str, **flags: bool) -> tuple[Any, str]:
    import fsspec

    options = logins.options_for(location)
    if location.startswith("minio://"):
        options = kubeflow.completed(options)
    if "assume_role" in options:
        options = _with_role(options)
    url = f"{_driver_name(location)}://{location.partition('://')[2]}"
    # A cached listing would hide what other hosts have written since.
    system, root = fsspec.core.url_to_fs(url, **{**options, **flags, "use_listings_cache": False})
    return system, root.rstrip("/")


def discard(location: str) -> None:
    """After a failure. Drivers renew some kinds of credentials, but read no key file a second time."""
    key = (os.getpid(), location)
    if time.monotonic() - _made.get(key, (math.inf,))[0] > _SHORTEST_LIFE:
        _made.pop(key, None)


def _driver_name(location: str) -> str:
    scheme = location.partition("://")[0]
    return "s3" if scheme == "minio" else scheme


def _with_role(options: logins.Options) -> logins.Options:
    """A role's keys last an hour by default, so they are fetched again as they run out."""
    from aiobotocore import credentials, session

    role = dict(options.pop("assume_role"))
    source = session.AioSession(profile=options.pop("profile", None))
    if "key" in options:
        source.set_credentials(options.pop("key"), options.pop("secret", None), options.pop("token", None))
    client = {**options.get("client_kwargs", {}), "endpoint_url": role.pop("endpoint_url", None)}

    async def fetch() -> Any:
        fetcher = credentials.AioAssumeRoleCredentialFetcher(
            lambda service, **keys: source.create_client(service, **client, **keys),
            await source.get_credentials(),
            role["RoleArn"],
            {name: value for name, value in role.items() if name != "RoleArn"},
        )
        return await fetcher.fetch_credentials()

    assumed = session.AioSession()
    assumed._credentials = credentials.AioDeferredRefreshableCredentials(fetch, "assume-role")
    return {**options, "session": assumed}
