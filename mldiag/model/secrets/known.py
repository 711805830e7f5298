"""The secret values that a masker has learned, which it masks wherever they appear."""

from __future__ import annotations

import json
import re
from typing import Iterable
from urllib.parse import quote, quote_plus

from mldiag.model.secrets.values import is_word
from mldiag.model.secrets.vocabulary import COMMON_WORDS

MASK = "***"
_MIN_DISTINCT = 6
_MIN_LINE = 8
_MIN_IN_BINARY = 8  # a shorter one may be in an image by chance


class KnownValues:
    """Secret values in each spelling that a log may show. One thread may add while others mask."""

    def __init__(self) -> None:
        self._forms: set[str] = set()
        self._sorted: tuple[tuple[str, re.Pattern[str] | None], ...] = ()

    @property
    def forms(self) -> tuple[str, ...]:
        return tuple(form for form, _ in self._longest_first())

    @property
    def distinct_bytes(self) -> list[bytes]:
        """The values that are distinctive enough to overwrite in a binary file."""
        forms = (form for form, alone in self._longest_first() if not alone)
        return [form.encode(errors="replace") for form in forms if len(form) >= _MIN_IN_BINARY]

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if secret in self._forms or secret.lower() in COMMON_WORDS:
                continue
            forms = {secret, secret.strip(), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
            forms |= {quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")}
            forms.add(repr(secret.encode(errors="replace"))[2:-1])
            if "\n" in secret.strip():  # a log is masked in pieces, which may end between its lines
                lines = (line.strip() for line in secret.splitlines())
                forms |= {line for line in lines if len(line) >= _MIN_LINE and line[:5] != "-----"}
            self._forms.update(form for form in forms if form.strip(" \t\r\n*"))

    def mask(self, text: str) -> str:
        for form, alone in self._longest_first():
            if form in text:
                text = alone.sub(MASK, text) if alone else text.replace(form, MASK + "\n" * form.count("\n"))
        return text

    def _longest_first(self) -> tuple[tuple[str, re.Pattern[str] | None], ...]:
        """Sort the values, so that masking a secret inside another does not leave the rest visible."""
        found = self._sorted
        if len(found) != len(self._forms):
            forms = sorted(self._forms.copy(), key=len, reverse=True)
            found = self._sorted = tuple((form, _standing_alone(form)) for form in forms)
        return found


def _standing_alone(form: str) -> re.Pattern[str] | None:
    """Return a whole-word pattern for a word or short value, which may also occur harmlessly in paths."""
    if len(form) >= _MIN_DISTINCT and not is_word(form) and not (form.isdigit() and len(form) < 12):
        return None
    word = re.escape(form)
    return re.compile(rf"{word}(?<![\w/-]{word})(?<!\w\.{word})(?![\w/]|[.-]\w)")
