"""Writes numbers, amounts and sentences for templates. ``static/format.js`` does the same for scripts."""

from __future__ import annotations

import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal

from markupsafe import Markup, escape

_BINARY = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_MULTIPLES: dict[str, list[tuple[float, str]]] = {
    "bytes": [(1024**power, f" {name}") for power, name in enumerate(_BINARY)],
    "bytes_per_second": [(1024**power, f" {name}/s") for power, name in enumerate(_BINARY)],
    "percent": [(1, "%")],
    "watts": [(1, " W"), (1e3, " kW")],
}


def number(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+∞" if value > 0 else "−∞"  # noqa: RUF001
    rounded = _to_digits(value, 5)
    if abs(rounded) >= 10**9 or 0 < abs(rounded) < Decimal("1e-4"):
        return f"{rounded:e}"
    return f"{_whole(value):,}" if abs(rounded) >= 10**4 else f"{rounded:f}"


def seconds(time: float) -> str:
    """Writes the time of a step or of an operation, to three digits."""
    if not math.isfinite(time):
        return number(time)
    if time < 0:
        return f"-{seconds(-time)}"
    if time >= 99.95:
        return f"{_whole(time):,} s"
    if time < 1e-6:
        return "0 ms"
    scale, unit = (1, "s") if time >= 0.9995 else (1e3, "ms") if time >= 9.995e-5 else (1e6, "µs")
    return f"{_to_digits(time * scale, 3):f} {unit}"


def amount(value: float, unit: str | None) -> str:
    """Writes a metric's value in the unit that ``metric_display.unit_of`` has given it."""
    if not unit or not math.isfinite(value):
        return number(value)
    if unit == "seconds":
        return seconds(value)
    multiples = _MULTIPLES[unit]
    size, suffix = next((each for each in reversed(multiples) if each[0] <= (abs(value) or 1)), multiples[0])
    return number(float(_to_digits(value / size, 4))) + suffix


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{_whole(share * 100)}%"


def duration(time: float) -> str:
    """Writes how long a run or a wait took."""
    minutes, rest = divmod(max(0, _whole(time)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def prose(text: str) -> Markup:
    """Escapes one of mldiag's sentences, and shows what it has between backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def _to_digits(value: float, digits: int) -> Decimal:
    """Rounds as JavaScript does. Python's own formats round a tie to the even digit."""
    return Context(digits, ROUND_HALF_UP).normalize(Decimal(value or 0))


def _whole(value: float) -> int:
    return int(Decimal(value).to_integral_value(ROUND_HALF_UP))
