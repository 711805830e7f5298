"""Writes amounts and sentences for templates. ``static/format.js`` does the same for scripts."""

from __future__ import annotations

import math
import re

from markupsafe import Markup, escape

from mldiag.model.number_text import describe_number, describe_time, to_digits, to_whole

_BINARY = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_MULTIPLES: dict[str, list[tuple[float, str]]] = {
    "bytes": [(1024**power, f" {name}") for power, name in enumerate(_BINARY)],
    "bytes_per_second": [(1024**power, f" {name}/s") for power, name in enumerate(_BINARY)],
    "percent": [(1, "%")],
    "watts": [(1, " W"), (1e3, " kW")],
}


def amount(value: float, unit: str | None) -> str:
    """Writes a metric's value in the unit that ``metric_display.unit_of`` has given it."""
    if not unit or not math.isfinite(value):
        return describe_number(value)
    if unit == "seconds":
        return describe_time(value)
    multiples = _MULTIPLES[unit]
    size, suffix = next((each for each in reversed(multiples) if each[0] <= (abs(value) or 1)), multiples[0])
    return describe_number(float(to_digits(value / size, 4))) + suffix


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{to_whole(share * 100)}%"


def duration(time: float) -> str:
    """Writes how long a run or a wait took."""
    minutes, rest = divmod(max(0, to_whole(time)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def prose(text: str) -> Markup:
    """Escapes one of mldiag's sentences, and shows what it has between backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))
