"""Sets of moments, with which a summary divides a trace's time so that nothing counts twice."""

from __future__ import annotations

import itertools
import operator
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

_NEVER = 2**63 - 1
_SORTED_AT_ONCE = 100_000


class Spans:
    """A set of moments, in nanoseconds. It supports ``&``, ``|`` and ``-``."""

    def __init__(self, edges: Iterable[int] = ()) -> None:
        """``edges`` are alternating starts and ends, each later than the one before."""
        self.edges = array("q", edges)
        self._lengths: array[int] | None = None

    @classmethod
    def covering(cls, starts: Sequence[int], ends: Sequence[int]) -> Spans:
        """Returns the moments in any of these spans, which may overlap and be in any order."""
        covered = cls()
        for first in range(0, len(starts), _SORTED_AT_ONCE):
            opened, closed = (sorted(each[first : first + _SORTED_AT_ONCE]) for each in (starts, ends))
            # Nothing is open after the nth end unless the next start comes no later.
            breaks = list(map(operator.gt, itertools.islice(opened, 1, None), closed))
            pairs = zip(
                itertools.compress(opened, [True, *breaks]),
                itertools.compress(closed, [*breaks, True]),
                strict=True,
            )
            covered |= cls([edge for pair in pairs if pair[0] < pair[1] for edge in pair])
        return covered

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, int]]) -> Spans:
        kept = [pair for pair in pairs if pair[0] < pair[1]]
        return cls.covering([start for start, _ in kept], [end for _, end in kept])

    @classmethod
    def union(cls, several: Iterable[Spans]) -> Spans:
        covered = cls()
        for each in several:
            covered |= each
        return covered

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        edges = iter(self.edges)
        return zip(edges, edges, strict=True)

    def __contains__(self, moment: int) -> bool:
        return bisect_right(self.edges, moment) & 1 == 1

    def __and__(self, other: Spans) -> Spans:
        few, many = (self, other.edges) if len(self.edges) < len(other.edges) else (other, self.edges)
        both = Spans()
        edges = both.edges
        first, size = 0, len(many)
        for start, end in few:
            # Mostly, a span lies between the same two edges as the one before, or the next two.
            if first < size and many[first] <= start:
                first += 1
                if first < size and many[first] <= start:
                    first = bisect_right(many, start, first)
            if first & 1:
                edges.append(start)
            if first < size and many[first] < end:
                last = bisect_left(many, end, first)
                edges += many[first:last]
                first = last
            if first & 1:
                edges.append(end)
        return both

    def __or__(self, other: Spans) -> Spans:
        return (self._inverse() & other._inverse())._inverse() if self and other else self or other

    def __sub__(self, other: Spans) -> Spans:
        return self & other._inverse() if other else self

    @property
    def length(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def length_between(self, start: int, end: int) -> int:
        """Returns how many of the moments fall from ``start`` to ``end``."""
        return self._length_before(end) - self._length_before(start)

    def at_least(self, length: int) -> Spans:
        """Returns the spans that are this long or longer."""
        return Spans([edge for pair in self if pair[1] - pair[0] >= length for edge in pair])

    def touching(self, other: Spans) -> Spans:
        """Returns the spans that overlap or adjoin one of the other's, whole."""
        edges, kept = other.edges, Spans()
        for start, end in self if other else ():
            at = bisect_left(edges, start)
            if at & 1 or (at < len(edges) and edges[at] <= end):
                kept.edges.extend((start, end))
        return kept

    def _length_before(self, moment: int) -> int:
        if self._lengths is None:
            self._lengths = array("q", itertools.accumulate((end - start for start, end in self), initial=0))
        at = bisect_right(self.edges, moment)
        return self._lengths[at >> 1] + (moment - self.edges[at - 1] if at & 1 else 0)

    def _inverse(self) -> Spans:
        edges = self.edges
        edges = edges[1:] if edges and edges[0] == -_NEVER else array("q", [-_NEVER]) + edges
        return Spans(edges[:-1] if edges and edges[-1] == _NEVER else edges + array("q", [_NEVER]))
