"""Parses a plan's time zone with pendulum and its cron windows with croniter, importing each on demand."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime, tzinfo
from importlib import resources

from mldiag.model.errors import SettingError
from mldiag.model.setting_values import is_set
from mldiag.plans.runs import Always, CronWindow, FirstOf, Runs
from mldiag.plans.spelling import DASHES, fields, missing_extra, nearest, plain, shown

UTC = "UTC"
_NAMED: dict[str, Runs] = {
    **dict.fromkeys(("always", "all"), Always()),
    "first of day": FirstOf("day"),
    "first of week": FirstOf("week"),
}
_FORMS = 'Write always, first of day, first of week, or a cron window such as "* 2-4 * * mon-fri".'
_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|sun|mon|tue|wed|thu|fri|sat"
_MAX_LENGTH = 500


def parse_zone(value: object) -> str:
    """Return the zone's name as the IANA database spells it."""
    written = str(getattr(value, "key", value)).strip() if value is not None else ""
    if written.upper() in ("", UTC, "Z"):
        return UTC
    names = _zone_names()
    found = written if written in names else next((n for n in names if plain(n) == plain(written)), None)
    if found:
        return found
    if re.fullmatch(rf"(?i:utc|gmt)?\s*[-+{DASHES}]?[0-9:.]+", written):
        raise SettingError(f"{written} would not follow clock changes. Name a place, such as Europe/Berlin.")
    cities = {name.rpartition("/")[2]: name for name in names}
    guess = cities.get(nearest(written.rpartition("/")[2], cities, 0.7) or "") or nearest(written, names, 0.7)
    hint = f"Did you mean {guess}?" if guess else "Name a place, such as Europe/Berlin."
    raise SettingError(f"There is no time zone {shown(written)}. {hint}")


def zone_named(name: str) -> tzinfo:
    try:
        import pendulum
    except ImportError:
        raise missing_extra("A plan's timezone", "pendulum") from None
    return pendulum.timezone(name)


def zone_file(name: str) -> bytes:
    """Return the zone's TZif file from the tzdata package, which does not depend on the machine."""
    return resources.files("tzdata").joinpath(f"zoneinfo/{name}").read_bytes()


def _zone_names() -> list[str]:
    zone_named(UTC)
    return sorted(resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8").split())


def parse_runs(value: object) -> Runs:
    """Parse a rule's ``runs``: always, first of day, first of week, or a cron window."""
    if isinstance(value, Runs):
        return value
    if isinstance(value, Mapping):
        value = fields(value, ["cron"], "").get("cron", "?")
    text = str(value).strip() if is_set(value) else "always"
    words = "".join(word for word in plain(text).split("-") if word != "the")
    for name, runs in _NAMED.items():
        if words == name.replace(" ", ""):
            return runs
    cron = re.sub(r"^cron\b[\s:]*", "", re.sub(f"[{DASHES}]", "-", text.lower()))
    if isinstance(value, str) and re.match(r"[0-9*]\S*\s", cron) and len(cron) <= _MAX_LENGTH:
        return _cron_window(" ".join(re.sub(r"\s*([-,/])\s*", r"\1", cron).split()))
    guess = {"daily": "first of day", "weekly": "first of week"}.get(words.lstrip("@"))
    guess = guess or nearest(text, _NAMED)
    raise SettingError(f"{shown(value)} is not known. " + f"Did you mean {guess}? " * bool(guess) + _FORMS)


def _without_pitfalls(field: str) -> str:
    """Rewrite a field, since croniter reads 2-2 and sun-0 as the whole cycle and misses a * in a list."""
    numbers = {name: str(at + 1 if at < 12 else at - 12) for at, name in enumerate(_NAMES.split("|"))}

    def single(span: re.Match[str]) -> str:
        first, last = (numbers.get(end, end) for end in span.group(1, 2))
        return span[1] if first == last else span[0]

    return "*" if "*" in field.split(",") else re.sub(r"\b(\w+)-(\w+)\b(/\d+)?", single, field)


def _cron_window(text: str) -> CronWindow:
    if len(text.split()) != 5:
        raise SettingError(
            f"A cron window has 5 fields (minute, hour, day, month, weekday), and {text!r} has "
            f"{len(text.split())}. {_FORMS}"
        )
    # croniter's own additions (L, W, #, and R for random) do not all show in the lists that it expands to.
    expression = re.sub(rf"\b({_NAMES})[a-z]*\b|\b0+(?=[0-9])", lambda match: match[1] or "", text)
    if other := re.search(r"[^-0-9*?,/ ]+", re.sub(_NAMES, "", expression)):
        raise SettingError(
            f"A cron window takes numbers, names such as mon and jan, and * , - /, but not {other[0]!r}."
        )
    try:
        from croniter import croniter
    except ImportError:
        raise missing_extra("A cron window", "croniter") from None
    expression = " ".join(map(_without_pitfalls, expression.split()))
    try:
        expanded = croniter.expand(expression)[0]
    except ValueError as error:
        reason = str(error).strip().splitlines()[-1]
        raise SettingError(f"Wrong cron window: {reason}. Write minute hour day month weekday.") from None
    try:
        croniter(expression, datetime(2024, 1, 1)).get_next()
    except ValueError:
        raise SettingError(f"The cron window {text!r} never opens: no such date exists.") from None
    return CronWindow(text, *(tuple(n for n in field if isinstance(n, int)) for field in expanded))
