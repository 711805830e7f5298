"""Parses schedules, ranks and durations as users write them."""

from __future__ import annotations

import re
from typing import NoReturn

from mldiag.model import schedule
from mldiag.model.errors import ScheduleError
from mldiag.model.quantities import SECONDS_IN, format_seconds
from mldiag.model.schedule import MAX_CAPTURE_SECONDS, Length, Ranks, Schedule, ScheduleRule, Window

_MAX_SECONDS = 366 * 86400.0
MAX_LENGTH = 2000
_FORMS = (
    "Write 100, 100-110, 100+5, every 1000 for 5, after 10min for 20s, every 1h for 5, "
    "on slowdown for 5, or off; commas join them. If in doubt, write auto."
)
# One character for another, so that a mistake can be pointed at in the text as it was typed.
_PLAIN_CHARACTERS = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # the full-width forms of ASCII
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), ord("-")),
    **dict.fromkeys(map(ord, "'\"`\u2018\u2019\u201c\u201d\u201e"), ord(" ")),
    ord("\u3001"): ord(","),
}
_IN_BRACKETS = re.compile(r" *(?:\[.*\]|\(.*\)|\{.*\}) *")
_TOKEN = re.compile(
    r"[0-9][0-9_]*(?:\.[0-9]+(?= *[^\W\d])|\.00?(?![0-9]))?(?:[kK]\b|[eE]\+?[0-9]{1,2}\b)?"
    r"|[^\W\d]+|\.{2,3}|\S"
)
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:k|e\+?[0-9]+)|[0-9]+(?:\.00?)?")
_SEPARATORS = (",", ";", "and", "&")
_UP_TO = ("-", "to", "through", "..", "...", "\u2026")
_OFF = ("off", "none", "null", "false", "no", "never", "disabled")


def as_text(value: object) -> str:
    """A schedule or a choice of ranks as text. YAML reads a bare ``off`` as False, and 100 as a number."""
    if value is None or value is False:
        return "off"
    if isinstance(value, (list, tuple, set, frozenset, range)):
        return ",".join(map(as_text, value))
    return str(value).strip()


def parse_schedule(value: object) -> Schedule:
    tokens = _Tokens(as_text(value), "profile schedule", _FORMS)
    if not tokens.words or (len(tokens.words) == 1 and tokens.word() in _OFF):
        return Schedule()
    rules: list[ScheduleRule] = []
    while tokens.more_items():
        if tokens.take("every"):
            rules.append(_every(tokens))
        elif tokens.take("after"):
            rules.append(_after(tokens))
        elif tokens.take("on", "on_slowdown"):
            rules.append(_on_slowdown(tokens, rules))
        elif tokens.take("auto"):
            if tokens.word() == "for":
                tokens.fail("auto chooses its own length")
            if schedule.Auto() not in rules:
                rules.append(schedule.Auto())
        else:
            rules.append(_window(tokens))
    return Schedule(tuple(rules))


def parse_ranks(value: object) -> Ranks:
    tokens = _Tokens(as_text(value), "choice of ranks", "Write 0, all, or a list: 0,2,4-7.")
    if tokens.words == ["all"]:
        return Ranks(None)
    spans: list[Window] = []
    while tokens.more_items() or not spans:
        spans.append(_window(tokens, "rank"))
    return Ranks(tuple(spans))


def parse_duration(value: object) -> float:
    """Parse a capture's length in seconds. A bare number is seconds, since nothing else could be meant."""
    text = as_text(value)
    tokens = _Tokens(text + "s" * text[-1:].isdigit(), "duration", "Write 500ms, 20s or 2min.")
    seconds = _capture_length(tokens).seconds
    if seconds is None or tokens.word():
        tokens.expected("a time and nothing else")
    return seconds


def _window(tokens: _Tokens, noun: str = "step") -> Window:
    is_from = tokens.take("from")
    tokens.take("at")
    tokens.take(noun, noun + "s")
    first = last = tokens.number(f"a {noun} number")
    if tokens.take(*_UP_TO):
        tokens.take(noun)
        last = tokens.number(f"the last {noun} of the range")
        if last < first:
            tokens.fail(f"the range ends before it starts; did you mean {last}-{first}?", back=1)
    elif tokens.take("+"):
        last = first + tokens.number(f"a number of {noun}s", least=1) - 1
    elif tokens.word() == ":":
        tokens.fail(f"a colon may or may not include the last {noun}; write a range with a dash, which does")
    elif is_from:
        tokens.expected(f"'to' and the last {noun}")
    if noun == "step" and tokens.word() in ("m", *SECONDS_IN):
        tokens.fail("a time needs 'after' or 'every' before it, as in after 10min for 20s")
    return Window(first, last)


def _every(tokens: _Tokens) -> ScheduleRule:
    period = Length(seconds=SECONDS_IN[tokens.next()]) if tokens.word() in SECONDS_IN else _length(tokens)
    length = _for(tokens)
    if period.seconds is not None:
        if (length.seconds or 0) >= period.seconds:
            tokens.fail(f"the captures would never pause; choose less than {period}", back=2)
        return schedule.AtTime(period.seconds, length, repeats=True)
    assert period.steps is not None
    if length.steps is None:
        return schedule.AtStep(period.steps, length, repeats=True)
    if length.steps >= period.steps:
        back = 1 + (tokens.word(-1) in ("step", "steps"))
        tokens.fail(f"the captures would never pause; choose fewer than {period}", back=back)
    return schedule.EverySteps(period.steps, length.steps)


def _after(tokens: _Tokens) -> ScheduleRule:
    in_steps = tokens.take("step")
    start = Length(tokens.number("a step number")) if in_steps else _length(tokens, least=0)
    if start.steps is not None and not in_steps and tokens.word(-1) not in ("step", "steps"):
        tokens.fail(f"say {start.steps}s, {start.steps}min or {start.steps} steps", back=1)
    length = _for(tokens)
    if start.seconds is not None:
        return schedule.AtTime(start.seconds, length, repeats=False)
    assert start.steps is not None
    first = start.steps + in_steps  # steps count from 0, so step 100 is the one after 100 steps
    if length.steps:
        return Window(first, first + length.steps - 1)
    return schedule.AtStep(first, length, repeats=False)


def _on_slowdown(tokens: _Tokens, earlier: list[ScheduleRule]) -> ScheduleRule:
    if tokens.word(-1) == "on":
        tokens.take("-")
        if tokens.take("slow"):
            tokens.take("-")
            found = tokens.take("down")
        else:
            found = tokens.take("slowdown", "slowdowns")
        if not found:
            tokens.expected("'slowdown'")
    if any(isinstance(rule, schedule.OnSlowdown) for rule in earlier):
        tokens.fail("a schedule has one rule for slowdowns", back=1)
    return schedule.OnSlowdown(_for(tokens))


def _for(tokens: _Tokens) -> Length:
    if not tokens.take("for"):
        tokens.expected("'for' and a number of steps or a time")
    return _capture_length(tokens)


def _capture_length(tokens: _Tokens) -> Length:
    length = _length(tokens)
    if (length.seconds or 0) > MAX_CAPTURE_SECONDS:
        tokens.fail(f"a capture lasts {format_seconds(MAX_CAPTURE_SECONDS)} at most", back=2)
    return length


def _length(tokens: _Tokens, least: int = 1) -> Length:
    if tokens.word(1) == "m":
        number = tokens.next()
        tokens.fail(f"{number}m could be minutes or a million steps; write {number}min, or all the digits")
    if tokens.word(1) in SECONDS_IN and re.fullmatch(r"[0-9][0-9_.]*", tokens.word()):
        seconds = float(tokens.next().replace("_", "")) * SECONDS_IN[tokens.next()]
        if not least * 0.001 <= seconds <= _MAX_SECONDS:
            tokens.fail("a time is from 1ms to a year", back=2)
        return Length(seconds=round(seconds, 3))
    steps = tokens.number("a number of steps or a time", least)
    tokens.take("step", "steps")
    return Length(steps)


class _Tokens:
    """A cursor over the text, which can point at a mistake."""

    def __init__(self, text: str, subject: str, forms: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ScheduleError(f"The {subject} has {len(text)} characters; the limit is {MAX_LENGTH}.")
        self._typed, self._text = text, re.sub(r"[\s\u200b\ufeff\x1a]", " ", text)
        self._subject, self._forms = subject, forms
        plain = self._text.translate(_PLAIN_CHARACTERS)
        self._matches = list(_TOKEN.finditer(plain))
        if _IN_BRACKETS.fullmatch(plain):  # a list that went through a template, a form or a variable
            self._matches = self._matches[1:-1]
        self.words = [match.group().lower() for match in self._matches]
        self._at = 0

    def word(self, ahead: int = 0) -> str:
        return self.words[self._at + ahead] if 0 <= self._at + ahead < len(self.words) else ""

    def next(self) -> str:
        self._at += 1
        return self.word(-1)

    def more_items(self) -> bool:
        if self._at and self.word() not in ("", *_SEPARATORS) and not self._begins_an_item():
            self.expected("a comma")
        while self._at and self.take(*_SEPARATORS):
            pass
        return bool(self.word())

    def _begins_an_item(self) -> bool:
        """Whether a new item begins here without a comma. ``100 110`` is ambiguous, so it does not."""
        gap = self._typed[self._matches[self._at - 1].end() : self._matches[self._at].start()]
        if "\n" in gap or "\r" in gap:
            return True
        joins = (*_UP_TO, "+")
        return self.word(-2) in joins and (
            self.word(1) in joins or self.word() in ("every", "after", "on", "auto")
        )

    def take(self, *choices: str) -> bool:
        found = self.word() in choices
        self._at += found
        return found

    def number(self, what: str, least: int = 0) -> int:
        digits = self.word().replace("_", "")
        if not _NUMBER.fullmatch(digits):
            self.expected(what)
        mantissa, _, exponent = digits.replace("k", "e3").partition("e")
        whole, _, decimals = mantissa.partition(".")
        number, rest = divmod(int(whole + decimals) * 10 ** int(exponent or 0), 10 ** len(decimals))
        if rest:
            self.fail("this must be a whole number")
        if re.fullmatch(r"0[0-9]{2}", digits) and self.word(-1) == ",":
            self.fail("commas join items, so write numbers without them")
        if number < least:
            self.fail(f"this must be at least {least}")
        if number > schedule.MAX_STEP // 2:
            self.fail("this number is too large")
        self._at += 1
        return int(number)

    def expected(self, what: str) -> NoReturn:
        if self.word() == "off":
            self.fail("'off' must stand alone")
        if self.word() == "," and len(self.word(1)) == 3 and self.word(1).isdigit():
            self.fail("commas join items, so write numbers without them")
        self.fail(f"expected {what}")

    def fail(self, problem: str, back: int = 0) -> NoReturn:
        at = self._at - back
        start, end = self._matches[at].span() if at < len(self._matches) else (len(self._text),) * 2
        pointer = " " * start + "^" * max(1, end - start)
        headline = f"Wrong {self._subject}: {problem}"
        raise ScheduleError(f"{headline}\n    {self._text}\n    {pointer}\n{self._forms}")
