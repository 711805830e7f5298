"""Finds the store's credentials when the driver's default chain is not used. They stay in memory."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mldiag.model.errors import SettingError
from mldiag.text import decode_text

SECRET_FOLDER_VARIABLE = "MLDIAG_STORE_CREDENTIALS"
_INHERITED_VARIABLE = "MLDIAG_LENT_CREDENTIALS"  # passed between mldiag's processes, never to a job
_PROTOCOLS = {"s3a": "s3", "minio": "s3", "gcs": "gs"}
_NON_CREDENTIAL_OPTIONS = {"endpoint_url", "client_kwargs", "config_kwargs"}
_MAX_SECRET_BYTES = 1 << 20  # the limit of a Kubernetes secret
# Each s3fs option, with its spellings in Airflow connections, AWS variables, and KFP and MinIO secrets.
_S3_KEYS = {
    "key": ("awsaccesskeyid", "accesskeyid", "accesskey"),
    "secret": ("awssecretaccesskey", "secretaccesskey", "secretkey"),
    "token": ("awssessiontoken", "sessiontoken"),
    "endpoint_url": ("awsendpointurl", "endpointurl", "endpoint"),
    "region": ("awsregion", "awsdefaultregion", "regionname", "region"),
}

Options = dict[str, Any]
Logins = dict[str, Options]  # fsspec's options, by protocol

_provider: Callable[[], Logins] | None = None


def protocol_of(location: str) -> str:
    scheme = location.partition("://")[0]
    return _PROTOCOLS.get(scheme, scheme)


def set_provider(provider: Callable[[], Logins]) -> None:
    """Supplies credentials to this process and to the mldiag processes that it starts.

    ``provider`` is called again after the store has refused a request.
    """
    global _provider
    _provider = provider


def variables_for_child() -> dict[str, str]:
    """Returns the environment variables that pass the supplied credentials to another mldiag process."""
    return {_INHERITED_VARIABLE: json.dumps(_provider())} if _provider else {}


def options_for(location: str) -> Options:
    """Returns fsspec's options for a location, or none to use the driver's defaults. Raises SettingError."""
    provided = _provider() if _provider else json.loads(os.environ.get(_INHERITED_VARIABLE, "{}"))
    protocol, folder = protocol_of(location), os.environ.get(SECRET_FOLDER_VARIABLE, "").strip()
    options = dict(provided.get(protocol, {}))
    if not folder or options.keys() - _NON_CREDENTIAL_OPTIONS:
        return options
    return {**options, **from_secret(_read_folder(Path(folder)), protocol, folder)}


def from_secret(entries: Mapping[str, str], protocol: str, name: str) -> Options:
    """Converts a secret's entries into fsspec's options. ``name`` identifies the secret in errors."""
    if "options.json" in entries:
        return _json_object(entries["options.json"], f"options.json in {name}")
    s3 = s3_options(entries)
    keys = sorted(key for key in entries if key.lower().endswith(".json"))
    if not (s3 or keys):
        raise SettingError(
            f"{name} holds no credentials. Give it AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a service "
            "account's key.json, or the driver's options.json."
        )
    if protocol == "gs" and keys:
        if keys[1:]:
            raise SettingError(f"{name} has several keys ({', '.join(keys)}). Keep one.")
        return {"token": _json_object(entries[keys[0]], f"{keys[0]} in {name}")}
    if protocol == "s3" and ("key" in s3) != ("secret" in s3):
        raise SettingError(f"{name} needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    return s3 if protocol == "s3" else {}


def s3_options(entries: Mapping[str, object]) -> Options:
    """Picks s3fs's options out of ``entries``, whatever the case and punctuation of the keys."""
    plain = {"".join(filter(str.isalnum, key.lower())): value for key, value in entries.items() if value}
    options: Options = {}
    for option, spellings in _S3_KEYS.items():
        if value := next((str(plain[each]).strip() for each in spellings if each in plain), None):
            options[option] = value
    if "://" not in options.get("endpoint_url", "://"):
        options["endpoint_url"] = f"https://{options['endpoint_url']}"
    if "region" in options:
        options["client_kwargs"] = {"region_name": options.pop("region")}
    return options


def _read_folder(folder: Path) -> dict[str, str]:
    """Reads a folder with one file for each key, which is how Kubernetes mounts a secret."""
    try:
        paths = [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
        if sum(path.stat().st_size for path in paths) > _MAX_SECRET_BYTES:
            raise SettingError(
                f"{SECRET_FOLDER_VARIABLE} names {folder}, which holds more than a secret can."
            )
        # Windows' ``copy`` ends a text file with Ctrl-Z.
        return {path.name: decode_text(path.read_bytes()).rstrip("\x1a") for path in paths}
    except OSError as error:
        raise SettingError(
            f"{SECRET_FOLDER_VARIABLE} names {folder}: {error.strerror}. Give a folder with a file for each "
            "key, such as a mounted secret."
        ) from None


def _json_object(text: str, name: str) -> Options:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError, RecursionError):
        raise SettingError(f"{name} is not a JSON object. Save it again as it was given to you.") from None
