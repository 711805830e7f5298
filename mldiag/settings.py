"""Settings: from arguments, then ``MLDIAG_*`` variables, then the orchestrator, then the settings file."""

from __future__ import annotations

import codecs
import contextlib
import difflib
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mldiag.model.errors import SettingError
from mldiag.model.options import options_text
from mldiag.model.quantities import YES, parse_bytes, parse_count, parse_seconds, parse_switch
from mldiag.model.schedule import as_text, parse_ranks, parse_schedule
from mldiag.model.summaries import parse_summary_dir

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Settings:
    """docs/reference.md describes each field."""

    store: str
    home_store: str  # the configured store, which an argument for one job does not change
    spool_dir: str | None = None
    console_url: str | None = None
    allowed_stores: tuple[str, ...] = ()
    deployment: str = "default"
    disable: bool = False
    profile: str = "off"
    profile_ranks: str = "0"
    profile_options: str = ""
    max_captures: int | None = None  # the budget of this attempt
    max_capture_bytes: int | None = None
    summary_dir: str | None = None  # relative to the job's working directory
    image: str | None = None
    ship_interval: float | None = None
    sample_interval: float = 5.0
    exit_wait: float = 20.0
    log_limit: int = 32_000_000

    @property
    def store_is_local(self) -> bool:
        return "://" not in self.store

    @property
    def shipping_interval(self) -> float:
        return self.ship_interval or (2.0 if self.store_is_local else 10.0)


def load_settings(
    arguments: Mapping[str, object] | None = None, orchestrator: Mapping[str, object] | None = None
) -> Settings:
    """None and empty text count as not set. Raises SettingError for a wrong value."""
    if os.environ.get("MLDIAG_DISABLE", "").strip().lower() in YES:
        # The off switch must work even while another setting is wrong.
        with contextlib.suppress(SettingError):
            return _load(arguments, orchestrator)
        return Settings(default_store(), default_store(), disable=True)
    return _load(arguments, orchestrator)


def default_store() -> str:
    return str(user_folder("XDG_DATA_HOME", ".local/share") / "store")


def _load(arguments: Mapping[str, object] | None, orchestrator: Mapping[str, object] | None) -> Settings:
    variables = {key: os.environ.get(f"MLDIAG_{key.upper()}") for key in _PARSERS}
    path, from_file = _read_file()
    values: dict[str, Any] = {"store": default_store()}
    values.update(_parse(from_file, lambda key: f"{key} in {path}"))
    values.update(_parse(orchestrator or {}, lambda key: f"{key} in the orchestrator's mldiag settings"))
    values.update(_parse(variables, lambda key: f"MLDIAG_{key.upper()}"))
    home_store = values["store"]
    values.update(_parse(arguments or {}, None))
    return Settings(home_store=home_store, **values)


def user_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}")).absolute() / "mldiag"


def is_set(value: object) -> bool:
    return value is not None and not (isinstance(value, str) and not value.strip())


def _parse(values: Mapping[str, object], source: Callable[[str], str] | None) -> dict[str, Any]:
    parsed = {}
    for written, value in values.items():
        key = re.sub(r"[- ]", "_", written.strip().lower())
        try:
            if key not in _PARSERS:
                nearest = difflib.get_close_matches(key, _PARSERS, n=1)
                hint = f"Did you mean {nearest[0]}?" if nearest else f"Known: {', '.join(_PARSERS)}."
                raise SettingError(f"There is no such setting. {hint}")
            if is_set(value):
                parsed[key] = _PARSERS[key](value)
        except SettingError as error:
            raise type(error)(f"{source(written)}: {error}" if source else str(error)) from None
    return parsed


def _read_file() -> tuple[Path, dict[str, object]]:
    named = os.environ.get("MLDIAG_SETTINGS")
    path = Path(named).expanduser() if named else user_folder("XDG_CONFIG_HOME", ".config") / "settings.toml"
    try:
        raw = path.read_bytes()
    except OSError as error:
        if named:
            raise SettingError(
                f"MLDIAG_SETTINGS names {path}: {error.strerror}. Correct or unset it."
            ) from None
        return path, {}
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        lines = raw.decode(encoding).rstrip("\x1a").splitlines()
        # Text pasted from a web page has no-break spaces between key and value.
        plain = (re.sub(r"^[^\"']*", lambda key: key[0].replace("\xa0", " "), line) for line in lines)
        values = tomllib.loads("\n".join(plain))
    except UnicodeDecodeError:
        raise SettingError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingError(f'{path} is not valid TOML: {error}. Write lines like store = "/data".') from None
    section = values.pop("mldiag", {})
    return path, {**values, **(section if isinstance(section, dict) else {"mldiag": section})}


def store_location(value: object) -> str:
    """An absolute folder, or an fsspec URL."""
    if not isinstance(value, (str, os.PathLike)):
        raise SettingError(f"A store is a folder or a URL such as s3://bucket/folder, not {value!r}.")
    text = str(value).strip().removeprefix("file://")
    if "://" not in text:
        if re.match(r"(s3|gs|gcs|az|abfs|oss):/", text):
            raise SettingError(f"The store {text} needs two slashes after the colon.")
        return os.path.abspath(os.path.expanduser(text))
    if re.search(r"://[^/]*:[^/]*@|\?", text):
        raise SettingError(
            "The store's URL holds a password or a query, and would be stored with them. "
            "Give credentials through the driver's own variables or configuration."
        )
    scheme, rest = text.split("://", 1)
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def _stores(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, (list, tuple)) else str(value).split(",")
    return tuple(store_location(item) for item in items if is_set(item))


def _console_url(value: object) -> str:
    text = str(value).strip().rstrip("/")
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and not re.search(r"[\s?#@]", text)
    except ValueError:
        valid = False
    if not valid:
        raise SettingError(
            "The console's address must look like https://host/path, without a login or query."
        )
    return text


def _checked_by(parse: Callable[[object], object]) -> Callable[[object], str]:
    def check(value: object) -> str:
        parse(value)
        return as_text(value)

    return check


_PARSERS: dict[str, Callable[[object], object]] = {
    "store": store_location,
    "spool_dir": lambda value: os.path.abspath(os.path.expanduser(str(value).strip())),
    "console_url": _console_url,
    "allowed_stores": _stores,
    "deployment": lambda value: str(value).strip(),
    "disable": parse_switch,
    "profile": _checked_by(parse_schedule),
    "profile_ranks": _checked_by(parse_ranks),
    "profile_options": options_text,
    "max_captures": parse_count,
    "max_capture_bytes": lambda value: 0 if str(value).strip() == "0" else parse_bytes(value),
    "summary_dir": parse_summary_dir,
    "image": lambda value: str(value).strip(),
    "ship_interval": parse_seconds,
    "sample_interval": parse_seconds,
    "exit_wait": parse_seconds,
    "log_limit": parse_bytes,
}
SETTING_NAMES = tuple(_PARSERS)
