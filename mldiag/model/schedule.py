"""Profile schedules: which steps to capture, and on which ranks."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NoReturn

from mldiag.model.errors import ScheduleError

MAX_STEP = 2**63 - 1
MAX_LENGTH = 2000
_MAX_MERGES = 1000  # repeating rules can overlap each other without end
_FORMS = "Write 100, 100-110, 100+5, every 1000 for 5, or off; commas join them."
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_TOKEN = re.compile(r"[0-9][0-9_]*|[^\W\d]+|\S")
_NOT_STEPS = re.compile(r"after|on|slowdown|ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?")


@dataclass(frozen=True, order=True)
class Window:
    """Steps ``first`` to ``last``, both included."""

    first: int
    last: int

    def next_window(self, step: int) -> Window | None:
        return self if step <= self.last else None

    @property
    def session_id(self) -> str:
        return f"step-{self.first}" if self.first == self.last else f"steps-{self.first}-{self.last}"


@dataclass(frozen=True)
class Every:
    """``length`` steps at each multiple of ``period``, from the first multiple on."""

    period: int
    length: int

    def next_window(self, step: int) -> Window | None:
        first = max(1, (step - self.length) // self.period + 1) * self.period
        return Window(first, first + self.length - 1)


@dataclass(frozen=True)
class Schedule:
    rules: tuple[Window | Every, ...] = ()

    def next_window(self, step: int) -> Window | None:
        """The first window that ends at ``step`` or later, with all that overlap it merged in."""
        window = min(self._windows_from(step), default=None)
        if window is None:
            return None
        last = window.last
        for _ in range(_MAX_MERGES):
            reach = max((w.last for w in self._windows_from(last + 1) if w.first <= last), default=None)
            if reach is None:
                break
            last = reach
        return Window(window.first, last)

    def promised(self) -> list[Window]:
        """Each rule's first window, merged: the ones whose absence needs an explanation."""
        windows: list[Window] = []
        for start in sorted(self._windows_from(0)):
            if not windows or start.first > windows[-1].last:
                windows.append(self.next_window(start.first) or start)
        return windows

    def _windows_from(self, step: int) -> list[Window]:
        return [window for window in (rule.next_window(step) for rule in self.rules) if window]


@dataclass(frozen=True)
class Ranks:
    """A choice of ranks; ``spans`` is None for all."""

    spans: tuple[Window, ...] | None

    def __contains__(self, rank: int) -> bool:
        return self.spans is None or any(span.first <= rank <= span.last for span in self.spans)


def as_text(value: object) -> str:
    """A schedule or a choice of ranks as text. YAML reads a bare ``off`` as False, and 100 as a number."""
    if value is None or value is False:
        return "off"
    if isinstance(value, (list, tuple, set, frozenset, range)):
        return ",".join(map(as_text, value))
    return str(value).strip()


def parse_schedule(value: object) -> Schedule:
    tokens = _Tokens(as_text(value), "profile schedule", _FORMS)
    if tokens.words in ([], ["off"]):
        return Schedule()
    rules = []
    while tokens.more_items():
        rules.append(_every(tokens) if tokens.take("every") else _window(tokens))
    return Schedule(tuple(rules))


def parse_ranks(value: object) -> Ranks:
    # A list that went through a template arrives as "[0, 1]".
    tokens = _Tokens(as_text(value).strip("[]()"), "choice of ranks", "Write 0, all, or a list: 0,2,4-7.")
    if tokens.words == ["all"]:
        return Ranks(None)
    spans: list[Window] = []
    while tokens.more_items() or not spans:
        spans.append(_window(tokens, "rank"))
    return Ranks(tuple(spans))


def _window(tokens: _Tokens, noun: str = "step") -> Window:
    tokens.take(noun, noun + "s")
    first = last = tokens.number(f"a {noun} number")
    if tokens.take("-"):
        last = tokens.number(f"the last {noun} of the range")
        if last < first:
            tokens.fail(f"the range ends before it starts; did you mean {last}-{first}?", back=1)
    elif tokens.take("+"):
        last = first + tokens.number(f"a number of {noun}s", least=1) - 1
    return Window(first, last)


def _every(tokens: _Tokens) -> Every:
    period = tokens.number("a number of steps", least=1)
    tokens.take("step", "steps")
    if not tokens.take("for"):
        tokens.expected("'for' and a number of steps")
    length = tokens.number("a number of steps", least=1)
    if length >= period:
        tokens.fail(f"the captures would never pause; choose fewer than {period} steps", back=1)
    tokens.take("step", "steps")
    return Every(period, length)


class _Tokens:
    """A cursor over the text, which can point at a mistake."""

    def __init__(self, text: str, subject: str, forms: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ScheduleError(f"The {subject} has {len(text)} characters; the limit is {MAX_LENGTH}.")
        self._text = re.sub(r"\s", " ", text)
        self._subject, self._forms = subject, forms
        self._matches = list(_TOKEN.finditer(self._text.translate(_DASHES)))
        self.words = [match.group().lower() for match in self._matches]
        self._at = 0

    def more_items(self) -> bool:
        if self._at and self._word() and not self.take(","):
            self.expected("a comma")
        return bool(self._word())

    def take(self, *choices: str) -> bool:
        found = self._word() in choices
        self._at += found
        return found

    def number(self, what: str, least: int = 0) -> int:
        digits = self._word().replace("_", "")
        if not (digits.isascii() and digits.isdigit()):
            self.expected(what)
        if len(digits) == 3 and digits[0] == "0" and self._at and self.words[self._at - 1] == ",":
            self.fail("commas join items, so write numbers without them")
        if int(digits) < least:
            self.fail(f"this must be at least {least}")
        if int(digits) > MAX_STEP // 2:
            self.fail("this number is too large")
        self._at += 1
        return int(digits)

    def expected(self, what: str) -> NoReturn:
        if self._word() == "off":
            self.fail("'off' must stand alone")
        if _NOT_STEPS.fullmatch(self._word()):
            self.fail("only steps can be scheduled, not times or slowdowns")
        self.fail(f"expected {what}")

    def fail(self, problem: str, back: int = 0) -> NoReturn:
        at = self._at - back
        start, end = self._matches[at].span() if at < len(self._matches) else (len(self._text),) * 2
        pointer = " " * start + "^" * max(1, end - start)
        raise ScheduleError(
            f"Wrong {self._subject}: {problem}\n    {self._text}\n    {pointer}\n{self._forms}"
        )

    def _word(self) -> str:
        return self.words[self._at] if self._at < len(self.words) else ""
