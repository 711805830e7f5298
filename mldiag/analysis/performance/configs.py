"""Compares the configs of two runs.

A config that a user has given is compared whole. A detected one has every default of a script, with names and
folders that differ in each run, and an older run may have none. So only its telling differences count.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from decimal import Decimal

from mldiag.analysis.performance.step_size import is_step_size
from mldiag.model.config_sources import FLAGS, detected_settings, flat_settings
from mldiag.model.config_values import is_version_or_id
from mldiag.store.formats.records import Info

_VARYING_KEY = re.compile(
    r"(^|[._/-])((out|output|log|logging|save|work|run|root|ckpt|checkpoint)s?[._-]?(dir|path|folder)"
    r"|out|output|port|date|timestamp|run[._-]?(id|name))$",
    re.IGNORECASE,
)
_VARYING_DETECTED_KEY = re.compile(
    r"(^|[._/-])((model|job|cache|tmp|temp|exp|experiment|result|tensorboard|tb|summary)s?[._-]?(dir|folder)"
    r"|(log|out|output|save)[._-]?(file|name)|(exp|experiment|job|trial)[._-]?(id|name)|save|seed|random_state"
    r"|(local|node|global)[._-]?rank|process_index|master_addr|dist_url|hostname|pid|ds|ts|(start_|date)time)$"
    r"|^(rank|time)$",
    re.IGNORECASE,
)
# Dates and times, seconds since 1970, UUIDs and temporary folders.
_VARYING_TEXT = re.compile(
    r"(?<!\d)20\d\d([-_/]?\d\d){2}([T _/-]?\d\d([-_:]?\d\d){1,2}(\.\d+)?)?(?!\d)"
    r"|(?<=[A-Za-z][-_/])[12]\d{9}(?!\d)|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|tmp[a-z\d_]{8}"
)
_SPELLINGS = {"none": "null"}


def experiment_settings(info: Info) -> dict[str, str]:
    """Return the given config, flat and without keys that vary between runs of one experiment."""
    detected = detected_settings(info.config, info.config_sources)
    settings = flat_settings(info.config)
    return {name: value for name, value in settings if name not in detected and not _VARYING_KEY.search(name)}


def changed_settings(base: Info, run: Info) -> Iterator[tuple[str, str | None, str | None]]:
    """Yield the name and both values of each setting that differs. Those that size a step come first."""
    before, after = (dict(flat_settings(each.config)) for each in (base, run))
    old_sources, new_sources = (detected_settings(each.config, each.config_sources) for each in (base, run))
    differing = (name for name in {*before, *after} if before.get(name) != after.get(name))
    for name in sorted(differing, key=lambda name: (not is_step_size(name), name)):
        old, new = before.get(name), after.get(name)
        sources = {old_sources.get(name), new_sources.get(name)} - {None}
        if not sources:
            yield name, old, new
        elif _VARYING_KEY.search(name) or _VARYING_DETECTED_KEY.search(name):
            continue
        elif old is None or new is None:
            # It is news only if the other run had the same source. A flag shows as a change of the command.
            if FLAGS not in sources and sources <= (base if old is None else run).config_sources.keys():
                yield name, old, new
        elif _meaning(old) != _meaning(new):
            yield name, old, new


def _meaning(text: str) -> object:
    """Return what a value means, however a source has spelled it: 1e-3 is 0.001, and True is true."""
    if text.lower() in ("true", "false", "none", "null"):
        return _SPELLINGS.get(text.lower(), text.lower())
    with contextlib.suppress(ArithmeticError):
        if (number := Decimal(text)).is_finite() and not is_version_or_id(text):
            return number
    return without_varying(text)


def without_varying(text: str) -> str:
    """Remove the dates, ids and temporary folders from a text."""
    return _VARYING_TEXT.sub("", text)
