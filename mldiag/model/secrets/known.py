"""The secret values that a masker has learned, which it masks wherever they appear."""

from __future__ import annotations

import json
import re
from typing import Iterable
from urllib.parse import quote, quote_plus

from mldiag.model.secrets.values import is_word
from mldiag.model.secrets.vocabulary import COMMON_WORDS

MASK = "***"
_SHORTEST_DISTINCT = 6
_SHORTEST_LINE = 8
_SHORTEST_IN_BINARY = 8  # a shorter one may be in an image by chance


class KnownValues:
    """One thread may add while others mask."""

    def __init__(self) -> None:
        self._forms: set[str] = set()
        self._sorted: tuple[tuple[str, re.Pattern[str] | None], ...] = ()

    @property
    def forms(self) -> tuple[str, ...]:
        return tuple(form for form, _ in self._longest_first())

    @property
    def distinct_bytes(self) -> list[bytes]:
        """Those that nothing else in a binary file would spell."""
        forms = (form for form, alone in self._longest_first() if not alone)
        return [form.encode(errors="replace") for form in forms if len(form) >= _SHORTEST_IN_BINARY]

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if secret in self._forms or secret.lower() in COMMON_WORDS:
                continue
            forms = {secret, secret.strip(), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
            forms |= {quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")}
            forms.add(repr(secret.encode(errors="replace"))[2:-1])
            if "\n" in secret.strip():  # a log is masked in pieces, which may end between its lines
                lines = (line.strip() for line in secret.splitlines())
                forms |= {line for line in lines if len(line) >= _SHORTEST_LINE and line[:5] != "-----"}
            self._forms.update(form for form in forms if form.strip(" \t\r\n*"))

    def mask(self, text: str) -> str:
        for form, alone in self._longest_first():
            if form in text:
                text = alone.sub(MASK, text) if alone else text.replace(form, MASK + "\n" * form.count("\n"))
        return text

    def _longest_first(self) -> tuple[tuple[str, re.Pattern[str] | None], ...]:
        """So that a secret inside another leaves nothing of the longer one."""
        found = self._sorted
        if len(found) != len(self._forms):
            forms = sorted(self._forms.copy(), key=len, reverse=True)
            found = self._sorted = tuple((form, _standing_alone(form)) for form in forms)
        return found


def _standing_alone(form: str) -> re.Pattern[str] | None:
    """A word or a short value is also part of paths, names and numbers, where it is no secret."""
    if len(form) >= _SHORTEST_DISTINCT and not is_word(form) and not (form.isdigit() and len(form) < 12):
        return None
    word = re.escape(form)
    return re.compile(rf"{word}(?<![\w/-]{word})(?<!\w\.{word})(?![\w/]|[.-]\w)")
