"""Parsers for the values of settings. Each raises SettingError for a wrong value."""

from __future__ import annotations

import ipaddress
import os
import re
from typing import Any, Callable
from urllib.parse import urlsplit

from mldiag.model.destinations import DESTINATIONS
from mldiag.model.errors import SettingError
from mldiag.model.folders import expand_home
from mldiag.model.quantities import parse_bytes
from mldiag.model.schedule_text import as_text

_SHORTEST_SECRET = 16


def is_set(value: object) -> bool:
    """Return whether a value was given: None and blank text mean that it was not."""
    return value is not None and not (isinstance(value, str) and not value.strip())


def store_location(value: object) -> str:
    """Return a store's location as an absolute folder or an fsspec URL."""
    if not isinstance(value, (str, os.PathLike)):
        raise SettingError(f"A store is a folder or a URL such as s3://bucket/folder, not {value!r}.")
    text = str(value).strip().removeprefix("file://")
    if "://" not in text:
        if re.match(r"(s3|gs|gcs|az|abfs|oss|minio):/", text):
            raise SettingError(f"The store {text} needs two slashes after the colon.")
        return os.path.abspath(expand_home(text))
    if re.search(r"://[^/]*:[^/]*@|\?", text):
        raise SettingError(
            "The store's URL holds a password or a query, and would be stored with them. "
            "Give credentials through the driver's own variables or configuration."
        )
    scheme, rest = text.split("://", 1)
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def list_of(parse: Callable[[Any], str]) -> Callable[[object], tuple[str, ...]]:
    """Make a parser for a list, or for text with commas."""

    def parse_list(value: object) -> tuple[str, ...]:
        items = value if isinstance(value, (list, tuple)) else str(value).split(",")
        return tuple(parse(item) for item in items if is_set(item))

    return parse_list


def trimmed(value: object) -> str:
    return str(value).strip()


def local_path(value: object) -> str:
    return os.path.abspath(expand_home(trimmed(value)))


def summary_dir(value: object) -> str:
    if "://" in str(value):
        raise SettingError("summary_dir is the local folder that the script writes its event files to.")
    return trimmed(value)


def size_or_zero(value: object) -> int:
    return 0 if trimmed(value) == "0" else parse_bytes(value)


def webhook(value: object) -> str:
    if not re.fullmatch(r"https?://[!-~]+", trimmed(value)):
        raise SettingError("A webhook's address starts with https:// or http://, and has no spaces.")
    return trimmed(value)


def one_of(*words: str) -> Callable[[object], str]:
    wanted = f"{', '.join(words[:-1])} or {words[-1]}"
    return lambda value: matching("|".join(words), wanted)(trimmed(value).lower().replace("-", "_"))


def matching(pattern: str, wanted: str) -> Callable[[object], str]:
    """Make a parser for text that matches ``pattern``. ``wanted`` describes it in the error."""

    def check(value: object) -> str:
        if not re.fullmatch(pattern, trimmed(value)):
            raise SettingError(f"Write {wanted}, not {value!r}.")
        return trimmed(value)

    return check


project_id = matching(r"[a-z0-9][a-z0-9.:-]*", "a project's id, such as my-project")
region = matching(r"[a-z]+(-[a-z]+)+\d+", "a region, such as us-central1")
tensorboard_name = matching(
    r"projects/[\w.:-]+/locations/[a-z0-9-]+/tensorboards/\w+", "projects/P/locations/REGION/tensorboards/ID"
)


def destinations(value: object) -> str:
    names = list_of(one_of(*DESTINATIONS, "off"))(value)
    return "" if "off" in names else ",".join(dict.fromkeys(names))


def endpoint(value: object) -> str:
    url = urlsplit(web_address(value))
    if url.scheme == "http" and url.hostname not in ("127.0.0.1", "localhost", "::1"):
        raise SettingError("Google's access token goes to this address, so it must start with https://.")
    return url.geturl()


def secret(value: object) -> str:
    if len(trimmed(value)) < _SHORTEST_SECRET:
        raise SettingError(
            f"It needs at least {_SHORTEST_SECRET} characters. `openssl rand -hex 24` makes a good one."
        )
    return trimmed(value)


def header_name(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", trimmed(value)):
        raise SettingError(f"{value!r} is not the name of a header, such as X-Forwarded-User.")
    return trimmed(value)


def network(value: object) -> str:
    try:
        return str(ipaddress.ip_network(trimmed(value), strict=False))
    except ValueError:
        raise SettingError(f"{value!r} is not an IP address or a network such as 10.0.0.0/8.") from None


def web_address(value: object) -> str:
    text = str(value).strip().rstrip("/")
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and not re.search(r"[\s?#@]", text)
    except ValueError:
        valid = False
    if not valid:
        raise SettingError("The address must look like https://host/path, without a login or query.")
    return text


def checked_by(parse: Callable[[object], object]) -> Callable[[object], str]:
    """Make a parser that validates with ``parse`` but keeps the value as text."""

    def check(value: object) -> str:
        parse(value)
        return as_text(value)

    return check
