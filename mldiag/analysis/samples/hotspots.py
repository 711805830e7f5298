"""Adds up samples by the user's function, and tells what recurs from what happened only once."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mldiag.analysis.samples.libraries import GENERATED, STANDARD, package_of
from mldiag.analysis.samples.values import Classified, Seconds
from mldiag.model.stack_samples import Frame
from mldiag.model.step_parts import COMPILE, MODEL_PARTS, Hotspot, Place

_MOST_OF_A_PART, _MOST_HOTSPOTS = 3, 10
_WRAPPER = re.compile(r"^[_<]|wrap|reraise|error_handler|decorat|^inner$|^cache_miss$")
LEAST_SHARE = 0.02
_SAMPLES_OF_A_PAUSE = 3  # fewer in one step are as likely to be of something brief that every step does


class _Site(NamedTuple):
    """A function in which a part takes time. Each line compiles its own programs, and so is a site."""

    part: str
    in_worker: bool
    file: str = ""
    function: str = ""
    line: int = 0


@dataclass
class _SiteTime:
    """The time at one site, with that of the libraries that it calls."""

    lines: Seconds[int] = field(default_factory=Seconds)
    callees: Seconds[str] = field(default_factory=Seconds)
    asleep: Seconds[bool | None] = field(default_factory=Seconds)
    hidden: float = 0.0  # of the lines' seconds
    samples: int = 0
    occurrences: int = 0


class Hotspots:
    """The sites of one rank."""

    def __init__(self) -> None:
        self._sites: dict[_Site, _SiteTime] = defaultdict(_SiteTime)

    def add(self, samples: Iterable[Classified], in_worker: bool, with_hidden: bool = False) -> None:
        """Adds the samples of one step, or of a few that no sample separates."""
        seen = set()
        for sample in samples:
            is_hidden = with_hidden and sample.is_hidden
            part = sample.host_part if is_hidden else sample.part
            if part in MODEL_PARTS:
                continue
            site, line, callee = _Site(part, in_worker), 0, ""
            if sample.blamed is not None:
                frame, *inner = sample.frames[sample.blamed :]
                line, callee = frame.line, _callee_among(inner)
                site = _Site(*site[:2], frame.file, frame.function, line if part == COMPILE else 0)
            time = self._sites[site]
            time.lines[line] += sample.seconds
            time.hidden += sample.seconds * is_hidden
            time.callees[callee] += sample.seconds
            time.asleep[sample.is_asleep] += sample.seconds
            time.samples, time.occurrences = time.samples + 1, time.occurrences + (site not in seen)
            seen.add(site)

    def once(self) -> Seconds[str]:
        """Returns each part's seconds at the sites that held up only one step."""
        found = Seconds[str]()
        for site, time in self._sites.items():
            if _happened_once(site, time):
                found[site.part] += max(0.0, time.lines.total() - time.hidden)
        return found

    def largest(self, whole: float, mask: Callable[[str], str]) -> list[Hotspot]:
        """Returns the few recurring sites that take a noticeable share of ``whole`` seconds."""
        found, listed = [], Counter[tuple[object, ...]]()
        named = (each for each in self._sites.items() if each[0].file and not _happened_once(*each))
        for site, time in sorted(named, key=lambda each: -each[1].lines.total()):
            seconds, known = round(time.lines.total(), 4), time.asleep[True] + time.asleep[False]
            listed[site[:2]] += 1
            if seconds >= LEAST_SHARE * whole and listed[site[:2]] <= _MOST_OF_A_PART:
                place = Place(mask(site.file), time.lines.largest(), mask(site.function))
                callee = mask(time.callees.largest()) or None
                busy = round(time.asleep[False] / known, 2) if known else None
                hidden = round(time.hidden, 4)
                rest = round(seconds - hidden, 4)
                found.append(Hotspot(site.part, place, rest, callee, busy, site.in_worker, hidden))
        return found[:_MOST_HOTSPOTS]


def _happened_once(site: _Site, time: _SiteTime) -> bool:
    is_pause = time.samples >= _SAMPLES_OF_A_PAUSE or site.part == COMPILE
    return time.occurrences == 1 and is_pause and not site.in_worker


def _callee_among(inner: list[Frame]) -> str:
    """Names the first library function that is no mere wrapper."""
    called = itertools.takewhile(lambda frame: frame.is_library, inner)
    callee = next((frame for frame in called if not _WRAPPER.search(frame.function)), None)
    if callee is None:
        return ""
    package = package_of(callee.file)
    return callee.function if package in (STANDARD, GENERATED) else f"{package}'s {callee.function}"
