"""Settings: from arguments, then ``MLDIAG_*`` variables, then the orchestrator, then the settings file."""

from __future__ import annotations

import codecs
import contextlib
import difflib
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mldiag.model import setting_values
from mldiag.model.alerts import parse_stop_on
from mldiag.model.errors import SettingError
from mldiag.model.folders import can_be_made, expand_home, home_folder, temporary_home
from mldiag.model.options import options_text
from mldiag.model.quantities import (
    YES,
    parse_bytes,
    parse_count,
    parse_number,
    parse_rise,
    parse_seconds,
    parse_switch,
)
from mldiag.model.schedule_text import parse_ranks, parse_schedule
from mldiag.model.setting_values import is_set, store_location
from mldiag.model.summaries import parse_summary_dir

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_Parsers = Mapping[str, Callable[[object], object]]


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
    peak_tflops: float | None = None
    ship_interval: float | None = None
    sample_interval: float = 5.0
    exit_wait: float = 20.0
    log_limit: int = 32_000_000
    failure_rules: tuple[str, ...] = ()
    crash_stacks: bool = True
    alerts: bool = True
    hang_after: float = 60.0
    slowdown_alert: float = 1.15
    stop_on: str = "off"
    webhook_url: str | None = field(default=None, repr=False)  # a secret: ``Job.masked`` takes it out
    webhook_format: str = "auto"
    publish_to: str = ""
    google_project: str | None = None
    google_location: str | None = None
    google_endpoint: str | None = None
    vertex_tensorboard: str | None = None
    # No setting sets these two: inside a Vertex AI job, they are the job's own.
    vertex_experiment: str | None = None
    vertex_log_dir: str | None = None

    @property
    def publishes_to(self) -> list[str]:
        return list(filter(None, self.publish_to.split(",")))

    @property
    def store_is_local(self) -> bool:
        return "://" not in self.store

    @property
    def shipping_interval(self) -> float:
        return self.ship_interval or (2.0 if self.store_is_local else 10.0)


@dataclass(frozen=True)
class ConsoleSettings:
    """Apart from ``Settings``, which every job writes to its spool: a job has no use for these secrets."""

    index_url: str | None = field(default=None, repr=False)
    console_token: str | None = field(default=None, repr=False)
    console_user_header: str | None = None
    trusted_proxies: tuple[str, ...] = ("127.0.0.0/8", "::1/128")
    console_admins: tuple[str, ...] = ()
    viewer_url: str | None = None
    viewer_secret: str | None = field(default=None, repr=False)
    viewer_access: float = 4 * 3600.0
    viewers_per_user: int = 5
    viewer_lifetime: float = 4 * 3600.0
    viewer_idle: float = 1800.0
    airflow_url: str | None = None
    kfp_url: str | None = None
    tensorboard_backend: str = "local"


@dataclass(frozen=True)
class FleetSettings:
    """What only Airflow's provider reads."""

    policy: tuple[str, ...] = ()
    policy_plan: str | None = None
    store_conn_id: str | None = None
    store_secret: str | None = None
    install_from: str | None = None


def load_fleet_settings(orchestrator: Mapping[str, object]) -> FleetSettings:
    return FleetSettings(**_merged(None, orchestrator, _FLEET_PARSERS))


def load_console_settings(
    arguments: Mapping[str, object] | None = None, orchestrator: Mapping[str, object] | None = None
) -> ConsoleSettings:
    return ConsoleSettings(**_merged(arguments, orchestrator, _CONSOLE_PARSERS))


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
    from_file, from_orchestrator, variables, given = _layers(arguments, orchestrator, _PARSERS)
    values = {"store": default_store(), **from_file, **from_orchestrator, **variables}
    return Settings(home_store=values["store"], **{**values, **given})


def _merged(
    arguments: Mapping[str, object] | None, orchestrator: Mapping[str, object] | None, parsers: _Parsers
) -> dict[str, Any]:
    return {
        name: value for layer in _layers(arguments, orchestrator, parsers) for name, value in layer.items()
    }


def _layers(
    arguments: Mapping[str, object] | None, orchestrator: Mapping[str, object] | None, parsers: _Parsers
) -> list[dict[str, Any]]:
    """The weakest first. A job parses none of the console's values, so a wrong one cannot stop it."""
    variables = {key: os.environ.get(f"MLDIAG_{key.upper()}") for key in parsers}
    path, from_file = _read_file()
    return [
        _parse(from_file, parsers, lambda key: f"{key} in {path}"),
        _parse(orchestrator or {}, parsers, lambda key: f"{key} in the orchestrator's mldiag settings"),
        _parse(variables, parsers, lambda key: f"MLDIAG_{key.upper()}"),
        _parse(arguments or {}, parsers, None),
    ]


def user_folder(variable: str, default: str) -> Path:
    """mldiag's folder under an XDG variable, or else under ``default`` in the user's home.

    Containers often give a user no home, or one that they cannot write to. A temporary one then stands in.
    """
    if named := os.environ.get(variable):
        return Path(os.path.abspath(expand_home(named)), "mldiag")
    if (home := home_folder()) and can_be_made(usual := os.path.join(home, default, "mldiag")):
        return Path(usual)
    return Path(temporary_home(), default, "mldiag")


def local_user() -> str:
    """Owns what the command line makes, and what a console without a login does."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def _parse(
    values: Mapping[str, object], parsers: _Parsers, source: Callable[[str], str] | None
) -> dict[str, Any]:
    parsed = {}
    for written, value in values.items():
        key = re.sub(r"[- ]", "_", written.strip().lower())
        try:
            if key not in SETTING_NAMES:
                nearest = difflib.get_close_matches(key, SETTING_NAMES, n=1)
                hint = f"Did you mean {nearest[0]}?" if nearest else f"Known: {', '.join(SETTING_NAMES)}."
                raise SettingError(f"There is no such setting. {hint}")
            if key in parsers and is_set(value):
                parsed[key] = parsers[key](value)
        except SettingError as error:
            raise type(error)(f"{source(written)}: {error}" if source else str(error)) from None
    return parsed


def _read_file() -> tuple[Path, dict[str, object]]:
    named = os.environ.get("MLDIAG_SETTINGS")
    path = Path(expand_home(named)) if named else user_folder("XDG_CONFIG_HOME", ".config") / "settings.toml"
    try:
        raw = path.read_bytes()
    except OSError as error:
        if named:
            raise SettingError(
                f"MLDIAG_SETTINGS names {path}: {error.strerror}. Correct or unset it."
            ) from None
        return path, {}
    values = read_toml(raw, path, 'store = "/data"')
    section = values.pop("mldiag", {})
    return path, {**values, **(section if isinstance(section, dict) else {"mldiag": section})}


def read_toml(raw: bytes, path: Path, example: str) -> dict[str, Any]:
    """A file as editors save it. Raises SettingError."""
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        lines = raw.decode(encoding).rstrip("\x1a").splitlines()
        # Text pasted from a web page has no-break spaces between key and value.
        plain = (re.sub(r"^[^\"']*", lambda key: key[0].replace("\xa0", " "), line) for line in lines)
        return tomllib.loads("\n".join(plain))
    except UnicodeDecodeError:
        raise SettingError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingError(f"{path} is not valid TOML: {error}. Write lines like {example}.") from None


_PARSERS: _Parsers = {
    "store": store_location,
    "spool_dir": setting_values.local_path,
    "console_url": setting_values.web_address,
    "allowed_stores": setting_values.list_of(store_location),
    "deployment": setting_values.trimmed,
    "disable": parse_switch,
    "profile": setting_values.checked_by(parse_schedule),
    "profile_ranks": setting_values.checked_by(parse_ranks),
    "profile_options": options_text,
    "max_captures": parse_count,
    "max_capture_bytes": lambda value: 0 if str(value).strip() == "0" else parse_bytes(value),
    "summary_dir": parse_summary_dir,
    "image": setting_values.trimmed,
    "peak_tflops": parse_number,
    "ship_interval": parse_seconds,
    "sample_interval": parse_seconds,
    "exit_wait": parse_seconds,
    "log_limit": parse_bytes,
    "failure_rules": setting_values.list_of(setting_values.local_path),
    "crash_stacks": parse_switch,
    "alerts": parse_switch,
    "hang_after": parse_seconds,
    "slowdown_alert": parse_rise,
    "stop_on": parse_stop_on,
    "webhook_url": setting_values.webhook,
    "webhook_format": setting_values.one_of("json", "slack", "auto"),
    "publish_to": setting_values.consoles,
    "google_project": setting_values.matching(r"[a-z0-9][a-z0-9.:-]*", "a project's id, such as my-project"),
    "google_location": setting_values.matching(r"[a-z]+(-[a-z]+)+\d+", "a region, such as us-central1"),
    "google_endpoint": setting_values.endpoint,
    "vertex_tensorboard": setting_values.tensorboard_name,
}
_CONSOLE_PARSERS: _Parsers = {
    "index_url": setting_values.trimmed,
    "console_token": setting_values.secret,
    "console_user_header": setting_values.header_name,
    "trusted_proxies": setting_values.list_of(setting_values.network),
    "console_admins": setting_values.list_of(setting_values.trimmed),
    "viewer_url": setting_values.web_address,
    "viewer_secret": setting_values.secret,
    "viewer_access": parse_seconds,
    "viewers_per_user": parse_count,
    "viewer_lifetime": parse_seconds,
    "viewer_idle": parse_seconds,
    "airflow_url": setting_values.web_address,
    "kfp_url": setting_values.web_address,
    "tensorboard_backend": setting_values.one_of("local", "vertex"),
}
_FLEET_PARSERS: _Parsers = {
    "policy": setting_values.list_of(setting_values.trimmed),
    "policy_plan": setting_values.trimmed,
    "store_conn_id": setting_values.trimmed,
    "store_secret": setting_values.trimmed,
    "install_from": setting_values.trimmed,
}
JOB_SETTING_NAMES, CONSOLE_SETTING_NAMES = tuple(_PARSERS), tuple(_CONSOLE_PARSERS)
FLEET_SETTING_NAMES = tuple(_FLEET_PARSERS)
SETTING_NAMES = (*JOB_SETTING_NAMES, *CONSOLE_SETTING_NAMES, *FLEET_SETTING_NAMES)
