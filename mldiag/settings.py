"""Declares each setting, with its default, parser and help, and loads their values.

An argument wins over an ``MLDIAG_*`` variable, that over the orchestrator's configuration, and that over the
settings file. To add a setting, add a field to one of the three classes here. A training process may import
this module, so at import it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

from mldiag.model import setting_values as parsers
from mldiag.model.alerts import parse_stop_on
from mldiag.model.errors import SettingError
from mldiag.model.folders import can_be_made, expand_home, home_folder, temporary_home
from mldiag.model.profile_options import options_text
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
from mldiag.model.setting_values import is_set, list_of, local_path, store_location, trimmed, web_address
from mldiag.model.user_texts import tags_text


def _setting(default: object, parse: Callable[[Any], object], help: str, secret: bool = False) -> Any:
    """Declare a setting. A ``secret`` one is masked, and is never shown, stored or sent to a remote job."""
    return field(default=default, repr=not secret, metadata={"parse": parse, "help": help})


@dataclass(frozen=True)
class Settings:
    """The settings that a job and its agent read."""

    store: str = field(metadata={"parse": store_location, "help": "Where runs go: a folder or a bucket URL."})
    home_store: str  # the configured store, which an argument for one job does not change
    spool_dir: str | None = _setting(None, local_path, "Where data waits for the store.")
    console_url: str | None = _setting(None, web_address, "The address of the console that links lead to.")
    allowed_stores: tuple[str, ...] = _setting((), list_of(store_location), "The console's other stores.")
    deployment: str = _setting("default", trimmed, "Tells apart installations that share a store.")
    disable: bool = _setting(False, parse_switch, "Whether jobs run without diagnostics.")
    profile: str = _setting(
        "off",
        parsers.checked_by(parse_schedule),
        "When to profile, such as auto, 100-110 or 'after 1h for 20s'.",
    )
    profile_ranks: str = _setting("0", parsers.checked_by(parse_ranks), "Ranks to profile: a list or all.")
    profile_options: str = _setting("", options_text, "Profiler options, such as memory,shapes.")
    max_captures: int | None = _setting(None, parse_count, "The most captures that one attempt may make.")
    max_capture_bytes: int | None = _setting(None, parsers.size_or_zero, "An attempt's trace size limit.")
    summary_dir: str | None = _setting(
        None, parsers.summary_dir, "Where the script writes TensorBoard events."
    )
    tags: str = _setting("", tags_text, "Tags for the run: a list, or a text with commas.")
    image: str | None = _setting(None, trimmed, "The container image to record with the run.")
    peak_tflops: float | None = _setting(None, parse_number, "One device's peak TFLOPS, for computing MFU.")
    ship_interval: float | None = _setting(None, parse_seconds, "The time between writes to the store.")
    sample_interval: float = _setting(5.0, parse_seconds, "The time between system samples.")
    exit_wait: float = _setting(20.0, parse_seconds, "How long a job that has ended waits for the store.")
    log_limit: int = _setting(32_000_000, parse_bytes, "How much of a host's log is kept, besides its end.")
    failure_rules: tuple[str, ...] = _setting((), list_of(local_path), "Files or folders of failure rules.")
    crash_stacks: bool = _setting(True, parse_switch, "Whether to keep the stacks of a process that crashes.")
    sample_stacks: bool = _setting(True, parse_switch, "Whether to sample stacks, to say why a job is slow.")
    alerts: bool = _setting(True, parse_switch, "Whether to raise alerts about running jobs.")
    hang_after: float = _setting(60.0, parse_seconds, "The shortest pause that counts as a hang.")
    slowdown_alert: float = _setting(1.15, parse_rise, "The smallest slowdown that raises an alert.")
    stop_on: str = _setting("off", parse_stop_on, "Alerts that stop the job: hang, non_finite_loss or both.")
    webhook_url: str | None = _setting(None, parsers.webhook, "Where alerts are sent.", secret=True)
    webhook_format: str = _setting("auto", parsers.one_of("json", "slack", "auto"), "The webhook's format.")
    publish_to: str = _setting("", parsers.destinations, "The destinations that runs are published to.")
    mlflow_url: str | None = _setting(None, web_address, "The MLflow server, without MLFLOW_TRACKING_URI.")
    google_project: str | None = _setting(None, parsers.project_id, "The Google Cloud project to publish to.")
    google_location: str | None = _setting(None, parsers.region, "The Google Cloud region to publish to.")
    google_endpoint: str | None = _setting(None, parsers.endpoint, "An address that replaces Google's APIs'.")
    vertex_tensorboard: str | None = _setting(None, parsers.tensorboard_name, "A Vertex AI TensorBoard.")
    # Users cannot set these two. Inside a Vertex AI job, they come from the job.
    vertex_experiment: str | None = None
    vertex_log_dir: str | None = None

    @property
    def secrets(self) -> dict[str, str]:
        """The secret settings that have a value, by name."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if not each.repr}
        return {name: value for name, value in values.items() if value}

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
    """The console's settings. They hold secrets, so they are not in ``Settings``, which jobs store."""

    index_url: str | None = _setting(None, trimmed, "The database URL of the index of runs.", secret=True)
    console_token: str | None = _setting(None, parsers.secret, "A standalone console's token.", secret=True)
    console_user_header: str | None = _setting(None, parsers.header_name, "The header that names the user.")
    trusted_proxies: tuple[str, ...] = _setting(
        ("127.0.0.0/8", "::1/128"), list_of(parsers.network), "Where console_user_header may come from."
    )
    console_admins: tuple[str, ...] = _setting((), list_of(trimmed), "Users who may manage others' viewers.")
    viewer_url: str | None = _setting(None, web_address, "The address of a separate server for viewers.")
    viewer_secret: str | None = _setting(None, parsers.secret, "Signs the links to viewer_url.", secret=True)
    viewer_access: float = _setting(4 * 3600.0, parse_seconds, "How long a link to viewer_url gives access.")
    viewers_per_user: int = _setting(5, parse_count, "How many TensorBoard instances a user may have.")
    viewer_lifetime: float = _setting(4 * 3600.0, parse_seconds, "How long a TensorBoard instance runs.")
    viewer_idle: float = _setting(1800.0, parse_seconds, "How long an unused TensorBoard instance runs.")
    airflow_url: str | None = _setting(None, web_address, "Airflow's UI, for a run's link to its task.")
    kfp_url: str | None = _setting(None, web_address, "KFP's UI, for a run's link to its task.")
    tensorboard_backend: str = _setting("local", parsers.one_of("local", "vertex"), "Where TensorBoard runs.")


@dataclass(frozen=True)
class FleetSettings:
    """The settings that only the Airflow provider reads."""

    policy: tuple[str, ...] = _setting((), list_of(trimmed), "The DAGs that the cluster policy instruments.")
    policy_plan: str | None = _setting(None, trimmed, "The plan file for those DAGs.")
    store_conn_id: str | None = _setting(None, trimmed, "An Airflow connection with the store's credentials.")
    store_secret: str | None = _setting(None, trimmed, "A Kubernetes secret with the store's credentials.")
    install_from: str | None = _setting(None, trimmed, "A wheel or git URL that pods install mldiag from.")


def declared_in(*classes: type) -> dict[str, Field[Any]]:
    """Return the settings that these classes declare. A field's metadata has its ``parse`` and ``help``."""
    return {each.name: each for kind in classes for each in fields(kind) if each.metadata}


SETTINGS = declared_in(Settings, ConsoleSettings, FleetSettings)


def load_settings(
    arguments: Mapping[str, object] | None = None, orchestrator: Mapping[str, object] | None = None
) -> Settings:
    """Load a job's settings. None and empty text count as not set. Raises SettingError for a wrong value."""
    if os.environ.get("MLDIAG_DISABLE", "").strip().lower() in YES:
        # The off switch must work even while another setting is wrong.
        with contextlib.suppress(SettingError):
            return _load_job_settings(arguments, orchestrator)
        return Settings(default_store(), default_store(), disable=True)
    return _load_job_settings(arguments, orchestrator)


def _load_job_settings(
    arguments: Mapping[str, object] | None, orchestrator: Mapping[str, object] | None
) -> Settings:
    values = {"store": default_store(), **_configured(Settings, orchestrator)}
    return Settings(home_store=values["store"], **{**values, **_parse(Settings, arguments)})


def load_console_settings(
    arguments: Mapping[str, object] | None = None, orchestrator: Mapping[str, object] | None = None
) -> ConsoleSettings:
    values = _configured(ConsoleSettings, orchestrator)
    return ConsoleSettings(**{**values, **_parse(ConsoleSettings, arguments)})


def load_fleet_settings(orchestrator: Mapping[str, object]) -> FleetSettings:
    return FleetSettings(**_configured(FleetSettings, orchestrator))


def default_store() -> str:
    return str(user_folder("XDG_DATA_HOME", ".local/share") / "store")


def user_folder(variable: str, default: str) -> Path:
    """Return mldiag's folder under an XDG variable, or else under ``default`` in the user's home.

    Containers often give a user no home, or one that they cannot write to. A temporary home is used then.
    """
    if named := os.environ.get(variable):
        return Path(os.path.abspath(expand_home(named)), "mldiag")
    if (home := home_folder()) and can_be_made(usual := os.path.join(home, default, "mldiag")):
        return Path(usual)
    return Path(temporary_home(), default, "mldiag")


def local_user() -> str:
    """Return the user name that the command line, and a console without a login, act under."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def _configured(kind: type, orchestrator: Mapping[str, object] | None) -> dict[str, Any]:
    """Merge the values of one class of settings from the file, the orchestrator and the environment."""
    variables = {key: os.environ.get(f"MLDIAG_{key.upper()}") for key in declared_in(kind)}
    path, from_file = _read_file()
    return {
        **_parse(kind, from_file, lambda key: f"{key} in {path}"),
        **_parse(kind, orchestrator, lambda key: f"{key} in the orchestrator's mldiag settings"),
        **_parse(kind, variables, lambda key: f"MLDIAG_{key.upper()}"),
    }


def _parse(
    kind: type, values: Mapping[str, object] | None, source: Callable[[str], str] | None = None
) -> dict[str, Any]:
    """Parse only the settings of ``kind``, so that a wrong console setting cannot stop a job.

    ``source`` says, for an error message, where a key was written.
    """
    parsed, wanted = {}, declared_in(kind)
    for written, value in (values or {}).items():
        key = re.sub(r"[- ]", "_", written.strip().lower())
        try:
            if key not in SETTINGS:
                nearest = difflib.get_close_matches(key, SETTINGS, n=1)
                hint = f"Did you mean {nearest[0]}?" if nearest else f"Known: {', '.join(SETTINGS)}."
                raise SettingError(f"There is no such setting. {hint}")
            if key in wanted and is_set(value):
                parsed[key] = wanted[key].metadata["parse"](value)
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
    """Parse a TOML file as editors save it. Raises SettingError, which shows ``example`` as a valid line."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    from mldiag.text import decode_text

    try:
        lines = decode_text(raw, "strict").rstrip("\x1a").splitlines()
        # Text pasted from a web page has no-break spaces between key and value.
        plain = (re.sub(r"^[^\"']*", lambda key: key[0].replace("\xa0", " "), line) for line in lines)
        return tomllib.loads("\n".join(plain))
    except UnicodeDecodeError:
        raise SettingError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingError(f"{path} is not valid TOML: {error}. Write lines like {example}.") from None
