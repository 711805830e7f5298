"""Reads a config value that was given as text, without changing what was typed."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

LARGEST_EXACT_INTEGER = 2**53  # browsers and many JSON readers round what is larger
# No zero that a number would drop, and no exponent as in the commit 1234e56.
_FRACTION = re.compile(r"-?\d+\.(0|\d*[1-9])|-?\d+(\.0|\.\d*[1-9])?[eE]-\d+")
_PADDED = re.compile(r"0\d+|[1-9]\d*\.\d+0")


def config_value(text: str) -> Any:
    """Return the JSON value that the text spells, or else the text.

    ``32``, ``0.01`` and ``3e-4`` are numbers. ``1.10``, ``007``, ``1e3`` and a 20-digit id stay text, also
    inside a list or an object, because as numbers they would read back as something else.
    """
    try:
        return json.loads(text, parse_int=_integer, parse_float=_fraction, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def is_version_or_id(text: str) -> bool:
    """Whether its zeros set it apart from a number: 1.10 is not 1.1, and 007 is not 7."""
    return bool(_PADDED.fullmatch(text))


def _integer(text: str) -> int | str:
    exact = len(text) < 20 and text != "-0" and abs(int(text)) < LARGEST_EXACT_INTEGER
    return int(text) if exact else text


def _fraction(text: str) -> float | str:
    number = float(text)
    if repr(number) == text:
        return number
    exact = len(text) < 30 and number and _FRACTION.fullmatch(text) and Decimal(repr(number)) == Decimal(text)
    return number if exact else text
