"""Writes counts and lists inside sentences."""

from __future__ import annotations

from typing import Sequence


def listed(words: Sequence[str]) -> str:
    """Joins one or more words, as in "a, b and c"."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def counted(number: float, noun: str) -> str:
    """Writes a number with its noun, as in "1 CPU", "0.25 CPUs" and "1,200 steps"."""
    text = f"{round(number, 2 if number < 1 else 1):,.15g}"
    return f"{text} {noun}{'' if text == '1' else 's'}"
