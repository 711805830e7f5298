"""Amounts as people type them: times, sizes, counts and switches."""

from __future__ import annotations

import math
import re
from typing import Mapping

from mldiag.model.errors import SettingError

SECONDS_IN: dict[str, float] = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_BYTES_IN: dict[str, float] = {
    "b": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}
YES, NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def parse_seconds(value: object) -> float:
    return _amount(value, SECONDS_IN, "10, 10s or 2min")


def parse_bytes(value: object) -> int:
    return int(_amount(value, _BYTES_IN, "32MB"))


def parse_count(value: object) -> int:
    text = str(value).strip().replace("_", "")
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise SettingError(f"Write a whole number, such as 10, not {value!r}.")
    return int(text)


def parse_switch(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in YES + NO:
        raise SettingError(f"Write true or false, not {value!r}.")
    return text in YES


def format_seconds(seconds: float) -> str:
    """In the largest unit that gives a whole number, as a schedule would have it."""
    milliseconds = round(seconds * 1000)
    for unit in ("h", "min", "s"):
        count, rest = divmod(milliseconds, round(SECONDS_IN[unit] * 1000))
        if count and not rest:
            return f"{count}{unit}"
    return f"{milliseconds}ms"


def _amount(value: object, units: Mapping[str, float], example: str) -> float:
    match = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)\s*([a-z]*)", str(value).strip().lower())
    if not match or (match[2] and match[2] not in units) or not 0 < float(match[1]) < math.inf:
        raise SettingError(f"Write an amount above zero, such as {example}, not {value!r}.")
    return float(match[1]) * units.get(match[2], 1)
