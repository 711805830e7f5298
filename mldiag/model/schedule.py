"""Profile schedules: when to capture, for how long, and on which ranks."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NoReturn, Union

from mldiag.model.errors import ScheduleError
from mldiag.model.quantities import SECONDS_IN, format_seconds

MAX_STEP = 2**63 - 1
MAX_LENGTH = 2000
MAX_CAPTURE_SECONDS = 3600.0  # profilers keep a whole capture in the job's memory
_MAX_SECONDS = 366 * 86400.0
_BELOW_RESOLUTION = 0.0005  # times are whole milliseconds
_MAX_MERGES = 1000  # repeating rules can overlap each other without end
_FORMS = (
    "Write 100, 100-110, 100+5, every 1000 for 5, after 10min for 20s, every 1h for 5, "
    "on slowdown for 5, or off; commas join them."
)
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_TOKEN = re.compile(r"[0-9][0-9_]*(?:\.[0-9]+(?= *[^\W\d]))?|[^\W\d]+|\S")


@dataclass(frozen=True)
class Length:
    """How long a capture is: ``steps`` or ``seconds``, and not both."""

    steps: int | None = None
    seconds: float | None = None

    def __str__(self) -> str:
        if self.seconds is not None:
            return format_seconds(self.seconds)
        return "1 step" if self.steps == 1 else f"{self.steps} steps"


@dataclass(frozen=True, order=True)
class Window:
    """Steps ``first`` to ``last``, both included."""

    first: int
    last: int

    def next_window(self, step: int) -> Window | None:
        return self if step <= self.last else None

    @property
    def session_id(self) -> str:
        return str(self).replace(" ", "-")

    def __str__(self) -> str:
        return f"step {self.first}" if self.first == self.last else f"steps {self.first}-{self.last}"


@dataclass(frozen=True)
class Every:
    """``length`` steps at each multiple of ``period``, from the first multiple on."""

    period: int
    length: int

    def next_window(self, step: int) -> Window | None:
        first = max(1, (step - self.length) // self.period + 1) * self.period
        return Window(first, first + self.length - 1)

    def __str__(self) -> str:
        return f"{Length(self.length)} at step {self.period}, {2 * self.period}, …"


@dataclass(frozen=True)
class AtStep:
    """A capture by duration that begins with a step, or with each multiple of it."""

    step: int
    length: Length
    repeats: bool

    def next_start(self, step: int) -> int | None:
        if self.repeats:
            return max(1, -(-step // self.step)) * self.step
        return self.step if step <= self.step else None

    @staticmethod
    def session_id(step: int) -> str:
        return f"from-step-{step}"

    def __str__(self) -> str:
        return f"{self.length} from step {self.step}" + (f", {2 * self.step}, …" if self.repeats else "")


@dataclass(frozen=True)
class AtTime:
    """A capture so many seconds after the job's start, or at each multiple of them."""

    seconds: float
    length: Length
    repeats: bool

    def next_start(self, after: float) -> float | None:
        if self.repeats:
            return max(1, (after + 1e-6) // self.seconds + 1) * self.seconds
        return self.seconds if after < self.seconds else None

    def __str__(self) -> str:
        return f"{self.length} {'every' if self.repeats else 'after'} {format_seconds(self.seconds)}"


@dataclass(frozen=True)
class OnSlowdown:
    length: Length

    def __str__(self) -> str:
        return f"{self.length} on a slowdown"


Rule = Union[Window, Every, AtStep, AtTime, OnSlowdown]


@dataclass(frozen=True)
class Appointment:
    """A capture by the clock, ``at`` seconds into the job."""

    at: float
    length: Length
    repeats: bool

    @property
    def session_id(self) -> str:
        return f"after-{format_seconds(self.at)}"


@dataclass(frozen=True)
class Schedule:
    """``str`` of a rule describes it in words."""

    rules: tuple[Rule, ...] = ()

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

    def next_timed_step(self, step: int) -> tuple[int, Length] | None:
        """The first step from ``step`` on at which a capture by duration begins."""
        starts = [(rule.next_start(step), rule.length) for rule in self.rules if isinstance(rule, AtStep)]
        found = [(start, length) for start, length in starts if start is not None]
        return min(found, key=lambda each: (each[0], -(each[1].seconds or 0)), default=None)

    def next_appointment(self, after: float = -1.0) -> Appointment | None:
        """The first one later than ``after``, with those that begin during it merged in."""
        merged = self._earliest_after(after)
        if merged is None or merged.length.seconds is None:
            return merged
        latest, end = merged.at, merged.at + merged.length.seconds
        for _ in range(_MAX_MERGES):
            other = self._earliest_after(latest)
            if other is None or other.at >= end or other.length.seconds is None:
                break
            latest, end = other.at, max(end, other.at + other.length.seconds)
        length = Length(seconds=round(min(end - merged.at, MAX_CAPTURE_SECONDS), 3))
        return Appointment(merged.at, length, merged.repeats)

    def promised_appointments(self) -> list[Appointment]:
        """Each rule's first, merged."""
        found: list[Appointment] = []
        for at in sorted({rule.seconds for rule in self.rules if isinstance(rule, AtTime)}):
            if not found or at >= found[-1].at + (found[-1].length.seconds or 0):
                found += filter(None, [self.next_appointment(at - _BELOW_RESOLUTION)])
        return found

    def appointment_after(self, earlier: Appointment) -> Appointment | None:
        return self.next_appointment(earlier.at + max(0, (earlier.length.seconds or 0) - _BELOW_RESOLUTION))

    @property
    def on_slowdown(self) -> Length | None:
        return next((rule.length for rule in self.rules if isinstance(rule, OnSlowdown)), None)

    def _earliest_after(self, after: float) -> Appointment | None:
        starts = [(rule.next_start(after), rule) for rule in self.rules if isinstance(rule, AtTime)]
        found = [Appointment(at, rule.length, rule.repeats) for at, rule in starts if at is not None]
        return min(
            found, key=lambda a: (a.at, -(a.length.seconds or 0), -(a.length.steps or 0)), default=None
        )

    def _windows_from(self, step: int) -> list[Window]:
        found = (rule.next_window(step) for rule in self.rules if isinstance(rule, (Window, Every)))
        return [window for window in found if window]


@dataclass(frozen=True)
class Ranks:
    """A choice of ranks; ``spans`` is None for all."""

    spans: tuple[Window, ...] | None

    def __contains__(self, rank: int) -> bool:
        return self.spans is None or any(span.first <= rank <= span.last for span in self.spans)

    @property
    def lowest(self) -> int:
        return min(span.first for span in self.spans) if self.spans else 0

    @property
    def is_single(self) -> bool:
        return self.spans is not None and all(span.last == self.lowest for span in self.spans)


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
    rules: list[Rule] = []
    while tokens.more_items():
        if tokens.take("every"):
            rules.append(_every(tokens))
        elif tokens.take("after"):
            rules.append(_after(tokens))
        elif tokens.take("on", "on_slowdown"):
            rules.append(_on_slowdown(tokens, rules))
        else:
            rules.append(_window(tokens))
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


def parse_duration(value: object) -> float:
    """A capture's length in seconds. A bare number is seconds, since nothing else could be meant."""
    text = as_text(value)
    tokens = _Tokens(text + "s" * text[-1:].isdigit(), "duration", "Write 500ms, 20s or 2min.")
    seconds = _capture_length(tokens).seconds
    if seconds is None or tokens.word():
        tokens.expected("a time and nothing else")
    return seconds


def _window(tokens: _Tokens, noun: str = "step") -> Window:
    tokens.take(noun, noun + "s")
    first = last = tokens.number(f"a {noun} number")
    if tokens.take("-"):
        last = tokens.number(f"the last {noun} of the range")
        if last < first:
            tokens.fail(f"the range ends before it starts; did you mean {last}-{first}?", back=1)
    elif tokens.take("+"):
        last = first + tokens.number(f"a number of {noun}s", least=1) - 1
    if noun == "step" and tokens.word() in ("m", *SECONDS_IN):
        tokens.fail("a time needs 'after' or 'every' before it, as in after 10min for 20s")
    return Window(first, last)


def _every(tokens: _Tokens) -> Rule:
    period = Length(seconds=SECONDS_IN[tokens.next()]) if tokens.word() in SECONDS_IN else _length(tokens)
    length = _for(tokens)
    if period.seconds is not None:
        if (length.seconds or 0) >= period.seconds:
            tokens.fail(f"the captures would never pause; choose less than {period}", back=2)
        return AtTime(period.seconds, length, repeats=True)
    assert period.steps is not None
    if length.steps is None:
        return AtStep(period.steps, length, repeats=True)
    if length.steps >= period.steps:
        back = 1 + (tokens.word(-1) in ("step", "steps"))
        tokens.fail(f"the captures would never pause; choose fewer than {period}", back=back)
    return Every(period.steps, length.steps)


def _after(tokens: _Tokens) -> Rule:
    in_steps = tokens.take("step")
    start = Length(tokens.number("a step number")) if in_steps else _length(tokens, least=0)
    if start.steps is not None and not in_steps and tokens.word(-1) not in ("step", "steps"):
        tokens.fail(f"say {start.steps}s, {start.steps}min or {start.steps} steps", back=1)
    length = _for(tokens)
    if start.seconds is not None:
        return AtTime(start.seconds, length, repeats=False)
    assert start.steps is not None
    first = start.steps + in_steps  # steps count from 0, so step 100 is the one after 100 steps
    return Window(first, first + length.steps - 1) if length.steps else AtStep(first, length, repeats=False)


def _on_slowdown(tokens: _Tokens, earlier: list[Rule]) -> Rule:
    if tokens.word(-1) == "on":
        tokens.take("-")
        if tokens.take("slow"):
            tokens.take("-")
            found = tokens.take("down")
        else:
            found = tokens.take("slowdown", "slowdowns")
        if not found:
            tokens.expected("'slowdown'")
    if any(isinstance(rule, OnSlowdown) for rule in earlier):
        tokens.fail("a schedule has one rule for slowdowns", back=1)
    return OnSlowdown(_for(tokens))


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
        self._text = re.sub(r"[\s\u200b\ufeff]", " ", text)
        self._subject, self._forms = subject, forms
        self._matches = list(_TOKEN.finditer(self._text.translate(_DASHES)))
        self.words = [match.group().lower() for match in self._matches]
        self._at = 0

    def word(self, ahead: int = 0) -> str:
        return self.words[self._at + ahead] if 0 <= self._at + ahead < len(self.words) else ""

    def next(self) -> str:
        self._at += 1
        return self.word(-1)

    def more_items(self) -> bool:
        if self._at and self.word() and not self.take(","):
            self.expected("a comma")
        return bool(self.word())

    def take(self, *choices: str) -> bool:
        found = self.word() in choices
        self._at += found
        return found

    def number(self, what: str, least: int = 0) -> int:
        digits = self.word().replace("_", "")
        if not (digits.isascii() and digits.isdigit()):
            self.expected(what)
        if len(digits) == 3 and digits[0] == "0" and self.word(-1) == ",":
            self.fail("commas join items, so write numbers without them")
        if int(digits) < least:
            self.fail(f"this must be at least {least}")
        if int(digits) > MAX_STEP // 2:
            self.fail("this number is too large")
        self._at += 1
        return int(digits)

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
        raise ScheduleError(
            f"Wrong {self._subject}: {problem}\n    {self._text}\n    {pointer}\n{self._forms}"
        )
