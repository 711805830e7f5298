"""Keeps, of a log of any size, the parts that can hold its cause.

The log is cut into blocks. Those at its end are kept. So are the first and the last in which each rule's
phrase, or each kind of exception, appears, and those that follow the last sign of progress. To be quick, a
block is judged whole, by its letters.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mldiag.analysis.diagnosis.phrases import DIGITS, NOT_LETTERS, SPACED
from mldiag.analysis.diagnosis.rules import HARMLESS, RuleBook

_BLOCK = 32 * 1024
_LONGEST_LINE = 256 * 1024
_BYTES_AT_THE_END = 512 * 1024
_MOST_BYTES = 3_000_000
_BLOCKS_AFTER_PROGRESS = 6
_MOST_KEYS = 150  # each holds on to six blocks
_PROGRESS_WORDS = ("loss", "step", "epoch", "iter")
_TRACEBACK = "tracebackmostrecent"
_LOWERED = bytes(range(256)).lower().replace(b"\r", b"\n")
# As they read without digits: colours, also where JSON or CloudWatch spells them, and JSON's line breaks.
_DRESSING = re.compile(rb"\x1b\[[;?]*[a-z]|\\ub\[;*m|#\[;*m|\\[nrt]")


class Block(NamedTuple):
    number: int
    data: bytes
    labels: tuple[tuple[int, int, Any], ...] = ()  # where each labelled piece starts and ends, and its label


class Part(NamedTuple):
    """Some of a piece that was added with ``label``, from its byte ``start`` on."""

    label: Any
    start: int
    data: bytes


class LogFilter:
    """``rules`` is called only once the log is too long to keep whole."""

    def __init__(self, rules: Callable[[], RuleBook]) -> None:
        self._load = rules
        self._needles: Any = None
        self._rest = bytearray()
        self._labels: list[tuple[int, int, Any]] = []  # by their places in the rest
        self._count = self._bytes_at_the_end = 0
        self._end: collections.deque[Block] = collections.deque()
        self._previous: list[Block] = []
        self._first: dict[str, list[Block]] = {}
        self._last: dict[str, list[Block]] = {}
        self._from_progress: list[Block] = []

    def add(self, data: bytes, label: Any = None) -> None:
        rest, start = self._rest, 0
        if label is not None:
            self._labels.append((len(rest), len(rest) + len(data), label))
        rest += data
        while len(rest) - start > _BLOCK:
            search = (start + _BLOCK, start + _LONGEST_LINE)
            end = rest.find(b"\n", *search) + 1 or rest.find(b"\r", *search) + 1
            if not end and len(rest) < search[1]:
                break
            end = end or rest.rfind(b" ", *search) + 1 or search[1]
            size, labels = end - start, self._labels
            self._add_block(Block(self._count, bytes(rest[start:end]), tuple(labels)))
            self._labels = [(first - size, last - size, each) for first, last, each in labels if last > size]
            start = end
        del rest[:start]

    def excerpt(self) -> Iterator[bytes | None]:
        """The kept blocks in order, with None where some are left out."""
        expected = 0
        for block in self._kept():
            if block.number != expected:
                yield None
            yield block.data
            expected = block.number + 1

    def labelled_parts(self) -> Iterator[Part]:
        """What the excerpt holds of the pieces that were added with a label, in order."""
        for block in self._kept():
            for first, last, label in block.labels:
                if data := block.data[max(0, first) : last]:
                    yield Part(label, max(0, -first), data)

    def _kept(self) -> list[Block]:
        blocks = {block.number: block for block in (*self._from_progress, *self._end)}
        size = sum(len(block.data) for block in blocks.values())
        # A short key may be chance, and reading takes about a second for each megabyte.
        for key in sorted({*self._first, *self._last}, key=lambda key: (key != _TRACEBACK, -len(key), key)):
            if size > _MOST_BYTES:
                break
            for block in (*self._last.get(key, ()), *self._first.get(key, ())):
                size += 0 if block.number in blocks else len(block.data)
                blocks[block.number] = block
        blocks[self._count] = Block(self._count, bytes(self._rest), tuple(self._labels))
        return [blocks[number] for number in sorted(blocks)]

    def _add_block(self, added: Block) -> None:
        self._end.append(added)
        self._count, self._bytes_at_the_end = self._count + 1, self._bytes_at_the_end + len(added.data)
        while self._bytes_at_the_end > _BYTES_AT_THE_END:
            block = self._end.popleft()
            self._bytes_at_the_end -= len(block.data)
            self._sift(block)

    def _sift(self, block: Block) -> None:
        # Without their digits, most lines of a log are the same.
        text = b"\n".join(set(block.data.translate(_LOWERED, DIGITS).split(b"\n")))
        if b"\x1b" in text or b"\\" in text or b"#[" in text:
            text = _DRESSING.sub(b"", text)
        letters = text.translate(None, NOT_LETTERS).decode()
        around = [*self._previous, block, self._end[0]]
        self._previous = [block]
        if any(word in letters for word in _PROGRESS_WORDS):
            self._from_progress = around[:-1]
        elif len(self._from_progress) < _BLOCKS_AFTER_PROGRESS:
            self._from_progress.append(block)
        self._needles = self._needles or _needles_of(self._load())
        keys: set[str] = {needle for _, needle in self._needles.iter(letters)}
        if _TRACEBACK in keys:
            words = set(text.translate(SPACED).decode().split())
            keys.update(word for word in words if word.endswith(("error", "exception")))
        for key in keys:
            if len(self._first) < _MOST_KEYS:
                self._first.setdefault(key, around)
            self._last.pop(key, None)
            self._last[key] = around
            if len(self._last) > _MOST_KEYS:
                del self._last[next(iter(self._last))]


def _needles_of(rules: RuleBook) -> Any:
    import ahocorasick

    automaton = ahocorasick.Automaton()
    needles = {phrase.needle for rule in rules.rules if rule.role != HARMLESS for phrase in rule.match}
    for needle in {*needles, _TRACEBACK}:
        automaton.add_word(needle, needle)
    automaton.make_automaton()
    return automaton
