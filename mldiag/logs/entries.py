"""The entries of a merged log, and the filter that selects among them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from mldiag.model.errors import SettingError

Kind = Literal["output", "metric", "event"]
Severity = Literal["debug", "info", "warning", "error", "critical"]
KINDS: tuple[Kind, ...] = get_args(Kind)
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
MAX_TEXT = 1000


class Entry(NamedTuple):
    """One line of output, one metric value or one event."""

    time: float
    host: str
    stream: str | None  # only for output
    text: str
    kind: Kind
    severity: Severity
    step: int | None
    rank: int | None
    name: str | None = None  # a metric's name, or an event's kind
    value: float | None = None


def as_lines(entries: Iterable[Entry], with_hosts: bool) -> Iterator[str]:
    """Formats entries as text. Output appears exactly as it was printed."""
    for entry in entries:
        text = entry.text
        if entry.kind == "metric":
            text = f"[metric] step={entry.step}{'' if entry.rank is None else f' rank={entry.rank}'} {text}"
        elif entry.kind == "event":
            text = f"[event] {entry.name}: {text}"
        yield f"[{entry.host}] {text}" if with_hosts else text


@dataclass(frozen=True)
class Filter:
    """Selects entries that match every field that is set. Ranges are inclusive. Raises SettingError."""

    kind: tuple[Kind, ...] = ()  # by default output, or with a name, metrics and events
    text: str = ""  # anywhere in the entry, in any case
    name: str = ""  # the whole name, or its part before a slash
    min_step: int | None = None
    max_step: int | None = None
    host: str | None = None
    rank: int | None = None
    severity: Severity | None = None  # or worse
    since: float | None = None
    until: float | None = None

    def __post_init__(self) -> None:
        for value in self.kind:
            if value not in KINDS:
                raise SettingError(f"There is no kind {value!r}. Choose from {', '.join(KINDS)}.")
        if self.severity not in (None, *SEVERITIES):
            raise SettingError(
                f"There is no severity {self.severity!r}. Choose from {', '.join(SEVERITIES)}."
            )
        if max(len(self.text), len(self.name), len(self.host or "")) > MAX_TEXT:
            raise SettingError(f"A filter's text, name and host have at most {MAX_TEXT} characters each.")
        if not all(math.isfinite(at) for at in (self.since, self.until) if at is not None):
            raise SettingError("A filter's times must be finite numbers of Unix seconds.")
        for what, low, high in (("step", self.min_step, self.max_step), ("time", self.since, self.until)):
            if low is not None and high is not None and low > high:
                raise SettingError(f"The {what} range ends before it begins. Swap its ends.")

    @property
    def chosen_kinds(self) -> tuple[Kind, ...]:
        wanted = self.kind or (KINDS if self.name else ("output",))
        return tuple(kind for kind in KINDS if kind in wanted and not (self.name and kind == "output"))

    @property
    def is_a_search(self) -> bool:
        """Whether it looks for something that any attempt may hold, unlike a host or a time."""
        steps = (self.min_step, self.max_step)
        return bool(self.text or self.name or self.severity) or steps != (None, None)

    @property
    def least_severity(self) -> int:
        return SEVERITIES.index(self.severity or "debug")

    def matches_name(self, name: str) -> bool:
        return self.name in ("", name) or name.startswith(self.name.removesuffix("/") + "/")

    def matches_moment(self, time: float, step: int | None) -> bool:
        if (self.since is not None and time < self.since) or (self.until is not None and time > self.until):
            return False
        if self.min_step is not None and (step is None or step < self.min_step):
            return False
        return self.max_step is None or (step is not None and step <= self.max_step)

    def matches_rank(self, rank: int | None, host_ranks: list[int]) -> bool:
        """Returns whether a rank matches. An entry without a rank belongs to every rank of its host."""
        return self.rank is None or self.rank in (host_ranks if rank is None else [rank])
