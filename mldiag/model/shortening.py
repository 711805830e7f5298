"""Shortens a set of texts or numbers so that the parts in which they differ remain."""

from __future__ import annotations

import re
from typing import Iterable

_BREAK = re.compile(r"[/_,:=\s-]|(?<!\d)\.|\.(?!\d)")  # not a decimal point
_DECIMAL = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?|-?\de-\d+")
_LONGEST_NUMBER = 7  # characters. A longer one was computed and not typed.


def short_texts(texts: Iterable[str], longest: int) -> dict[str, str]:
    """Maps each text to a distinct one of about ``longest`` characters, with … where words are left out."""
    distinct = sorted(set(texts))
    if all(len(text) <= longest for text in distinct):
        return {text: text for text in distinct}
    start = _shared_words(distinct) if len(distinct) > 1 else 0
    ends = [text[start:][::-1] for text in distinct]
    end = _shared_words(ends) if len(distinct) > 1 and max(map(len, ends)) > longest else 0
    groups: dict[str, list[str]] = {}
    for text in distinct:
        kept = text[start : len(text) - end]
        if len(kept) > longest:
            kept = f"{kept[: longest // 2 - 1]}…{kept[-(longest // 2) :]}"
        groups.setdefault("…" * bool(start) + kept + "…" * bool(end), []).append(text)
    found: dict[str, str] = {}
    for short, same in groups.items():
        if len(same) == 1:
            found[same[0]] = short
        else:  # they differ in the middle that was left out
            found.update(short_texts(same, longest if len(same) < len(distinct) else 2 * longest))
    return found if len(set(found.values())) == len(found) else {text: text for text in distinct}


def short_numbers(texts: Iterable[str], digits: int = 3) -> dict[str, str]:
    """Rounds the long decimals among some texts, to more digits only where two would read alike."""
    groups: dict[str, list[str]] = {}
    for text in set(texts):
        groups.setdefault(_rounded(text, digits), []).append(text)
    found: dict[str, str] = {}
    for short, same in groups.items():
        if len(same) == 1:
            found[same[0]] = short
        else:
            found.update(short_numbers(same, digits + 1) if digits < 17 else {text: text for text in same})
    return found


def _rounded(text: str, digits: int) -> str:
    if not _DECIMAL.fullmatch(text):
        return text
    if len(text) > _LONGEST_NUMBER and len(text.partition("e")[0].strip("-0.")) > digits + 1:
        text = repr(float(f"{float(text):.{digits}g}"))
    return re.sub(r"e-0(?=\d)", "e-", text)


def _shared_words(texts: list[str]) -> int:
    """Returns the length of the whole words that all texts start with. It leaves each text something."""
    first, most = min(texts), max(min(map(len, texts)) - 1, 0)
    same = first[: next((at for at, sign in enumerate(max(texts)[:most]) if sign != first[at]), most)]
    # A date is one word, or its day would be left alone.
    dates = [found.span() for found in re.finditer(r"\d{4}-\d\d-\d\d(T[\d:]+)?", texts[0])]
    breaks = (found.end() for found in _BREAK.finditer(same))
    cut = max((at for at in breaks if not any(start < at < end for start, end in dates)), default=0)
    cut = cut if len(same) - cut < 20 else len(same) - 4
    return cut if cut > 3 else 0
