"""The time axis that a pipeline run's tasks share. A long time in which nothing ran is cut out of it."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable

from mldiag.console.formatting import duration

_CUT = 4.0  # the width of a cut, in percent
_MOST_CUTS = 5
_MOST_TICKS = 5
_LETTER = 2.2  # the width of a letter of a label on a narrow screen, in percent
_MINUTE, _HOUR = 60, 3600
_TICKS = (
    *(1, 2, 5, 10, 15, 30),
    *(count * _MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12, 24, 48, 120, 240)),
)


class TimeAxis:
    """Maps times to percentages of the width. ``spans`` are the periods in which something ran or queued."""

    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        self._parts = _parts(_merged(spans) or [(0.0, 1.0)])
        self._starts = [start for start, _ in self._parts]
        self._shown = sum(end - start for start, end in self._parts) or 1.0
        self._scale = (100 - _CUT * (len(self._parts) - 1)) / self._shown
        widths = ((end - start) * self._scale + _CUT for start, end in self._parts)
        self._lefts = list(itertools.accumulate(widths, initial=0.0))

    def place(self, at: float) -> float:
        part = max(0, bisect.bisect_right(self._starts, at) - 1)
        start, end = self._parts[part]
        return round(self._lefts[part] + (min(max(at, start), end) - start) * self._scale, 2)

    @property
    def cuts(self) -> list[tuple[float, float, str]]:
        """The left edge and the width of each cut, and how long it was."""
        pairs = itertools.pairwise(self._parts)
        return [(self.place(end), _CUT, duration(start - end)) for (_, end), (start, _) in pairs]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place of each tick, and its time since the start."""
        origin, wanted = self._starts[0], self._shown / _MOST_TICKS
        step = next((each for each in _TICKS if each >= wanted), _HOUR * math.ceil(wanted / _HOUR))
        found: list[tuple[float, str]] = []
        for start, end in self._parts:
            for count in range(math.ceil((start - origin) / step), int((end - origin) // step) + 1):
                place = self.place(origin + count * step)
                label = duration(count * step).removesuffix(" 0 s").removesuffix(" 0 min")
                has_room = not found or place - found[-1][0] >= _LETTER * (len(label) + 1)
                if has_room and all(label != other for _, other in found):
                    found.append((place, label))
        return found


def _merged(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, max(start, end)))
    return merged


def _parts(busy: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Splits the whole time at the pauses that are longer than all the work together, and than a minute."""
    least = max(_MINUTE, sum(end - start for start, end in busy))
    pauses = [(end, start) for (_, end), (start, _) in itertools.pairwise(busy) if start - end > least]
    cut = sorted(sorted(pauses, key=lambda pause: pause[0] - pause[1])[:_MOST_CUTS])
    edges = [busy[0][0], *itertools.chain.from_iterable(cut), busy[-1][1]]
    return list(zip(edges[::2], edges[1::2], strict=True))
