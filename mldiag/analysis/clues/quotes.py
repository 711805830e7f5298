"""Recognizes the stored log lines that a verdict's quote was taken from."""

from __future__ import annotations

import re
from collections.abc import Sequence

from mldiag.analysis.diagnosis.lines import lines_of
from mldiag.model.secrets.known import MASK

NO_MATCH, PART_OF_THE_LINE, WHOLE_LINE = range(3)

_AT_THE_END = "At the log's end: "
_FRAME = re.compile(r'File "[^"]+", line \d+(,)? in ')
_WORD = re.compile(r"[A-Za-z0-9_]+")
_MAY_BE_WRAPPED = re.compile(r'\\|"\s*:|\[[\d;]+m|#015|[^\t -~]')
_LEAST_UNMASKED = 12  # characters that a masked line must keep to be recognized
_LONGEST_LINE = 4000  # of which a quote can hold a part


class Quote:
    """A line of evidence. It may be shortened, and masked differently than the log is."""

    def __init__(self, evidence: str) -> None:
        self.is_at_the_end = evidence.startswith(_AT_THE_END)
        self.text = _plain(evidence.removeprefix(_AT_THE_END))
        frame = _FRAME.match(self.text)
        self._is_frame = frame is not None  # it is quoted without the prefix of its line
        # Python prints a traceback's frames before the error, and a crash's frames after it.
        self.precedes_the_error = bool(frame and frame[1])
        self._is_cut = self.text.endswith("…")
        self._pieces = self.text.removesuffix("…").split(MASK)
        words = _WORD.findall(" ".join(self._pieces))
        self._longest = sorted(dict.fromkeys(words), key=len, reverse=True)[:3]
        # One of these is in every line that matches, unless both are masked there.
        self.search_words = list(dict.fromkeys([*self._longest[:1], *words[:1]])) or [""]

    def match(self, line: str) -> int:
        """Returns how well a stored line matches: NO_MATCH, PART_OF_THE_LINE or WHOLE_LINE."""
        if line.startswith("mldiag: "):  # it may repeat the verdict
            return NO_MATCH
        forms = [line]
        # Parsing is slow, and only needed for JSON and for colours that were stored as text.
        if all(word in line for word in self._longest) and _MAY_BE_WRAPPED.search(line):
            forms += [each.text for each in lines_of([line.encode(errors="replace")]) if each]
        return max(self._match(_plain(form[:_LONGEST_LINE])) for form in forms)

    def _match(self, line: str) -> int:
        if _is_whole(self._pieces, line, self._is_cut):
            return WHOLE_LINE
        unmasked = line.split(MASK)
        is_told_apart = len(unmasked) > 1 and sum(map(len, unmasked)) >= _LEAST_UNMASKED
        if is_told_apart and _is_whole(unmasked, self.text, False):
            return WHOLE_LINE
        if not _is_whole(["", *self._pieces], line, self._is_cut or not self._is_frame):
            return NO_MATCH
        return WHOLE_LINE if self._is_frame else PART_OF_THE_LINE


def _plain(text: str) -> str:
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in text)
    return " ".join(text.split())


def _is_whole(pieces: Sequence[str], text: str, may_go_on: bool) -> bool:
    """Returns whether the text consists of these pieces, with anything between them."""
    first, *rest = [*pieces, ""] if may_go_on else pieces
    if not rest or not text.startswith(first):
        return text == first and not rest
    at = len(first)
    for piece in rest[:-1]:
        if (found := text.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return text.endswith(rest[-1], at)
