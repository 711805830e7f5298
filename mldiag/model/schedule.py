"""Profile schedules: when to capture, for how long, and on which ranks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

from mldiag.model.quantities import format_seconds

AUTO_SESSION = "auto"
MAX_STEP = 2**63 - 1
MAX_CAPTURE_SECONDS = 3600.0  # profilers keep a whole capture in the job's memory
_BELOW_RESOLUTION = 0.0005  # times are whole milliseconds
_MAX_MERGES = 1000  # repeating rules can overlap each other without end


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
    """A range of steps, from ``first`` to ``last`` inclusive."""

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
class EverySteps:
    """A capture of ``length`` steps at each positive multiple of ``period``."""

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
    """A capture that starts when the steps slow down."""

    length: Length

    def __str__(self) -> str:
        return f"{self.length} on a slowdown"


@dataclass(frozen=True)
class Auto:
    """One capture of a few steps, as soon as the warm-up is over."""

    def __str__(self) -> str:
        return "a few steady steps after warm-up"


ScheduleRule = Union[Window, EverySteps, AtStep, AtTime, OnSlowdown, Auto]


@dataclass(frozen=True)
class ClockCapture:
    """A capture by the clock, ``at`` seconds into the job."""

    at: float
    length: Length
    repeats: bool

    @property
    def session_id(self) -> str:
        return f"after-{format_seconds(self.at)}"


@dataclass(frozen=True)
class Schedule:
    """A parsed profile schedule, which says when the next capture is due. ``str`` describes each rule."""

    rules: tuple[ScheduleRule, ...] = ()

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
        """Return each rule's first window, merged. If one is never captured, the user is told why."""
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

    def next_clock_capture(self, after: float = -1.0) -> ClockCapture | None:
        """Return the first capture by the clock later than ``after``, merged with any that overlap it."""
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
        return ClockCapture(merged.at, length, merged.repeats)

    def promised_clock_captures(self) -> list[ClockCapture]:
        """Return each rule's first capture by the clock, merged."""
        found: list[ClockCapture] = []
        for at in sorted({rule.seconds for rule in self.rules if isinstance(rule, AtTime)}):
            if not found or at >= found[-1].at + (found[-1].length.seconds or 0):
                found += filter(None, [self.next_clock_capture(at - _BELOW_RESOLUTION)])
        return found

    def clock_capture_after(self, earlier: ClockCapture) -> ClockCapture | None:
        return self.next_clock_capture(earlier.at + max(0, (earlier.length.seconds or 0) - _BELOW_RESOLUTION))

    @property
    def on_slowdown(self) -> Length | None:
        return next((rule.length for rule in self.rules if isinstance(rule, OnSlowdown)), None)

    @property
    def has_auto(self) -> bool:
        return Auto() in self.rules

    def _earliest_after(self, after: float) -> ClockCapture | None:
        starts = [(rule.next_start(after), rule) for rule in self.rules if isinstance(rule, AtTime)]
        found = [ClockCapture(at, rule.length, rule.repeats) for at, rule in starts if at is not None]
        found.sort(key=lambda each: (each.at, -(each.length.seconds or 0), -(each.length.steps or 0)))
        return found[0] if found else None

    def _windows_from(self, step: int) -> list[Window]:
        found = (rule.next_window(step) for rule in self.rules if isinstance(rule, (Window, EverySteps)))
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
