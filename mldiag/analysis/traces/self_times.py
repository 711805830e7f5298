"""Adds up the time of each operation on a thread or stream, without that of the operations inside it."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from mldiag.analysis.traces.operations import Work
from mldiag.analysis.traces.spans import Spans
from mldiag.analysis.traces.timeline import Track
from mldiag.model.trace_summary import Kind

# Whatever runs inside one of these kinds, such as stacking a batch, counts as part of it.
_OPAQUE = ("input", "communication")


class SelfTimes:
    """One track's self times and counts within the given moments. Times are in nanoseconds."""

    def __init__(self, moments: Spans) -> None:
        self._moments, self._has_gaps = moments, len(moments.edges) > 2
        self.times: defaultdict[Work, int] = defaultdict(int)
        self.counts: defaultdict[Work, int] = defaultdict(int)
        self._busy: defaultdict[Kind, Spans] = defaultdict(Spans)

    def add_track(self, track: Track) -> SelfTimes:
        if not (edges := self._moments.edges):
            return self
        first, last, has_gaps, counts, add = edges[0], edges[-1], self._has_gaps, self.counts, self._add
        stack: list[tuple[int, Work, Kind]] = []  # the innermost last, each with what it counts as
        now = first
        for start, end, work in track.spans():
            if start >= last or end <= first:
                continue
            if has_gaps and not (at := bisect_right(edges, start)) & 1 and end <= edges[at]:
                continue
            start, end = start if start > first else first, end if end < last else last
            while stack and stack[-1][0] <= start:
                closed, inner, kind = stack.pop()
                if closed > now:
                    add(now, closed, inner, kind)
                    now = closed
            if stack:
                parent_end, parent, kind = stack[-1]
                if parent.kind in _OPAQUE and end <= parent_end:
                    continue
                if start > now:
                    add(now, start, parent, kind)
                if work.kind == "communication":  # the caller of a collective goes on to wait for it
                    stack[-1] = (parent_end, parent, work.kind)
                counts[work] += work is not parent or work.kind == "python"  # TensorFlow marks some twice
            else:
                counts[work] += 1
            stack.append((end, work, work.kind))
            now = start
        for closed, inner, kind in reversed(stack):
            if closed > now:
                add(now, closed, inner, kind)
                now = closed
        return self

    def add_continuations(self, spans: Iterable[tuple[int, int, Work]]) -> SelfTimes:
        """Adds the rest of operations that have returned early, which may overlap."""
        self._has_gaps = True  # they may also reach beyond the moments
        for start, end, work in sorted(spans, key=lambda span: span[0]):
            self._add(start, end, work, work.kind)
        return self

    def busy(self, kind: Kind) -> Spans:
        """Returns the moments that count as this kind of work."""
        return self._busy[kind] & self._moments

    def _add(self, start: int, end: int, work: Work, kind: Kind) -> None:
        self.times[work] += self._moments.length_between(start, end) if self._has_gaps else end - start
        edges = self._busy[kind].edges
        if not edges or start > edges[-1]:
            edges.append(start)
            edges.append(end)
        elif end > edges[-1]:
            edges[-1] = end
