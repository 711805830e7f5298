"""Decides which pipeline runs a rule applies to.

Everything is derived from the wall clock at one instant. The start of a day is never computed, so it does not
matter that midnight may be missing or occur twice.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Literal

_DAY = 86400


@dataclass(frozen=True)
class Always:
    """Selects every pipeline run."""

    def __str__(self) -> str:
        return "always"


@dataclass(frozen=True)
class FirstOf:
    """Selects the first pipeline run of each day or week."""

    unit: Literal["day", "week"]

    def period(self, moment: float, zone: tzinfo) -> str:
        """Name the day or week of a moment, as 2026-03-29 or 2026-w13. Weeks begin on Monday."""
        day = wall_clock(moment, zone).date()
        return day.isoformat() if self.unit == "day" else "{}-w{:02d}".format(*day.isocalendar()[:2])

    def __str__(self) -> str:
        return f"first of {self.unit}"


@dataclass(frozen=True)
class CronWindow:
    """Selects runs in the minutes that a cron expression matches. An empty field is ``*``; Sunday is 0."""

    text: str
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]

    def contains(self, moment: float, zone: tzinfo) -> bool:
        return any(map(self._matches, _wall_times(moment, zone)))

    def _matches(self, time: datetime) -> bool:
        fields = ((self.minutes, time.minute), (self.hours, time.hour), (self.months, time.month))
        day_fields = ((self.days, time.day), (self.weekdays, time.isoweekday() % 7))
        day_matches = [value in allowed for allowed, value in day_fields if allowed]
        # As in cron, either is enough where both the day and the weekday are given.
        return all(value in allowed for allowed, value in fields if allowed) and any(day_matches or [True])

    def __str__(self) -> str:
        return self.text


Runs = Always | FirstOf | CronWindow


def covers(earlier: Runs, later: Runs) -> bool:
    """Whether ``earlier`` is known to select every run that ``later`` selects."""
    return earlier in (Always(), later) or (earlier, later) == (FirstOf("day"), FirstOf("week"))


def wall_clock(moment: float, zone: tzinfo) -> datetime:
    return _at_offset(moment, _offset(moment, zone))


def _wall_times(moment: float, zone: tzinfo) -> list[datetime]:
    """Return the wall time and, just after clocks go forward, also the time in the skipped hour."""
    before, now = _offset(moment - _DAY, zone), _offset(moment, zone)
    just_jumped = now > before and _offset(moment - (now - before).total_seconds(), zone) == before
    return [_at_offset(moment, offset) for offset in ((now, before) if just_jumped else (now,))]


def _offset(moment: float, zone: tzinfo) -> timedelta:
    return datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()


def _at_offset(moment: float, offset: timedelta) -> datetime:
    return datetime.fromtimestamp(moment, timezone(offset)).replace(tzinfo=None)
