"""Writes a metric's value or a step's time for people, as the console's ``format.js`` does."""

from __future__ import annotations

import math
from decimal import ROUND_HALF_UP, Context, Decimal


def describe_number(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+∞" if value > 0 else "−∞"  # noqa: RUF001
    rounded = to_digits(value, 5)
    if abs(rounded) >= 10**9 or 0 < abs(rounded) < Decimal("1e-4"):
        return f"{Decimal(repr(float(rounded))).normalize():e}"  # the smallest floats have fewer digits
    return f"{to_whole(value):,}" if abs(rounded) >= 10**4 else f"{rounded:f}"


def describe_digits(value: float, digits: int) -> str:
    """Writes a number for a log or a terminal: in ASCII and without separators, so that it can be copied."""
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def describe_time(time: float) -> str:
    """Writes the time of a step or of an operation, to three digits."""
    if not math.isfinite(time):
        return describe_number(time)
    if time < 0:
        return f"-{describe_time(-time)}"
    if time >= 1e4:
        return f"{describe_number(time)} s"
    if time >= 99.95:
        return f"{to_whole(time):,} s"
    if time < 1e-6:
        return "0 ms"
    scale, unit = (1, "s") if time >= 0.9995 else (1e3, "ms") if time >= 9.995e-5 else (1e6, "µs")
    return f"{to_digits(time * scale, 3):f} {unit}"


def to_digits(value: float, digits: int) -> Decimal:
    """Rounds as JavaScript does. Python's own formats round a tie to the even digit."""
    return Context(digits, ROUND_HALF_UP).normalize(Decimal(value or 0))


def to_whole(value: float) -> int:
    return int(Decimal(value).to_integral_value(ROUND_HALF_UP))
