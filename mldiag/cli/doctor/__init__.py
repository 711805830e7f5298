"""What ``mldiag doctor`` tries: ``storage``, ``programs`` (profilers and viewers), and ``services``."""

from __future__ import annotations

from collections.abc import Iterator

from mldiag.cli.doctor import programs, services, storage
from mldiag.cli.doctor.finding import FAILED, OK, Finding
from mldiag.model.errors import SettingError
from mldiag.settings import load_console_settings, load_fleet_settings, load_settings

__all__ = ["FAILED", "run_checks"]


def run_checks(store: str | None, python: str) -> Iterator[Finding]:
    try:
        settings, console, _ = (
            load_settings({"store": store}),
            load_console_settings(),
            load_fleet_settings({}),
        )
    except SettingError as error:
        yield Finding("settings", FAILED, str(error), "Correct it, and run this again for the other checks.")
        return
    if settings.disable:
        yield Finding("settings", FAILED, "disable is on, so nothing is recorded", "Unset MLDIAG_DISABLE.")
    else:
        yield Finding("settings", OK, "they can be read")
    yield storage.store(settings)
    yield storage.spool(settings)
    yield from programs.profilers(python)
    yield programs.viewers(settings)
    yield services.console(settings)
    if console.index_url:
        yield services.index(settings, console.index_url)
