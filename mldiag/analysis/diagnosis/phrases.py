"""Matches the phrases that rules are written in. Unlike regular expressions, they take linear time."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from mldiag.model.errors import SettingError

_MAX_SPELLINGS = 500
_CHOICE = re.compile(r"\{([^{}]*\|[^{}]*)\}")
_ESCAPED = {r"\*": "\x01", r"\#": "\x02"}
_LETTERS = bytes(range(ord("a"), ord("z") + 1))
NOT_LETTERS = bytes(byte for byte in range(256) if byte not in _LETTERS)
DIGITS = b"0123456789"
SPACED = bytes(byte if byte in _LETTERS else ord(" ") for byte in range(256))


class PhraseMatch(NamedTuple):
    """Where a phrase matched in a line."""

    start: int
    end: int
    size: int  # without what wildcards matched


def words_in(lowered: str) -> list[bytes]:
    """Split text into words, dropping digits so that lines which differ only in numbers are alike."""
    return lowered.encode(errors="replace").translate(SPACED, DIGITS).split()


def spellings(pattern: str) -> Iterator[Phrase]:
    """Expand a pattern's ``{a|b}`` choices into one phrase for each combination."""
    parts = _CHOICE.split(pattern)
    choices = [part.split("|") if at % 2 else [part] for at, part in enumerate(parts)]
    if math.prod(map(len, choices)) > _MAX_SPELLINGS:
        raise SettingError(f"{pattern!r} has more than {_MAX_SPELLINGS} spellings. Split it up.")
    return (Phrase("".join(chosen)) for chosen in itertools.product(*choices))


class Phrase:
    """A pattern of whole words: ``*`` is any text, ``#`` a number, and ``^`` and ``$`` the line's ends."""

    def __init__(self, text: str) -> None:
        text = " ".join(text.lower().split())
        for escape, placeholder in _ESCAPED.items():
            text = text.replace(escape, placeholder)
        self._pieces = [piece.strip() for piece in text.split("*") if piece.strip()]
        self.words = frozenset(words_in(text.replace("#", "")))
        if not self.words:
            raise SettingError(f"The phrase {text!r} has no word in Latin letters. Add one from its line.")

    @functools.cached_property
    def needle(self) -> str:
        """The longest run of letters that every match contains."""
        return max((piece.encode().translate(None, NOT_LETTERS) for piece in self._pieces), key=len).decode()

    @functools.cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(_expression(piece)) for piece in self._pieces]

    def find(self, lowered: str, start: int = 0) -> PhraseMatch | None:
        found = []
        for pattern in self._patterns:
            match = pattern.search(lowered, start)
            if match is None:
                return None
            found.append(match)
            start = match.end()
        return PhraseMatch(found[0].start(), start, sum(len(match[0]) for match in found))


def _expression(piece: str) -> str:
    body = piece.removeprefix("^").removesuffix("$")
    before = "^" if piece[0] == "^" else r"(?<!\w)(?<!\w-)" if re.match(r"[\w#]", body) else ""
    after = r"[\s.]{0,9}$" if piece[-1] == "$" else r"(?!-?\w)" if re.match(r"[\w#]", body[-1:]) else ""
    special = {" ": r"\s{1,40}", "#": r"\d[\d.,]{0,30}", "\x01": r"\*", "\x02": "#"}
    return before + "".join(special.get(each) or re.escape(each) for each in body) + after
