"""Names the user's functions that a thread was in at given moments, from a trace's Python frames."""

from __future__ import annotations

from collections import Counter, defaultdict

from mldiag.analysis.traces.operations import Work
from mldiag.analysis.traces.python_frames import is_frameworks, short_name
from mldiag.analysis.traces.spans import Spans
from mldiag.analysis.traces.timeline import Track
from mldiag.model.step_parts import Hotspot, Place

# The innermost function of the user's, and the frame of the library that it has called, if any.
Caller = tuple[Place | None, str | None]


def time_by_caller(frames: Track, moments: Spans) -> Counter[Caller]:
    """Divides the moments that the frames cover among the user's functions. Times are in nanoseconds."""
    times: Counter[Caller] = Counter()
    stack: list[tuple[int, Caller]] = []
    for start, end, frame in frames.spans() if moments else ():
        while stack and stack[-1][0] <= start:
            stack.pop()
        parent_end, parent = stack[-1] if stack else (end, (None, None))
        end = min(end, parent_end)
        if time := moments.length_between(start, end):
            caller = _caller(frame, parent)
            times[caller] += time
            if stack:
                times[parent] -= time
            stack.append((end, caller))
    return +times


def _caller(frame: Work, parent: Caller) -> Caller:
    place, library = parent
    # Since XProf records no folders, a file that is reached through a library is most likely the library's.
    if frame.place and not (library and library.startswith("$") and ".py:" in library):
        return frame.place, None
    return place, library or frame.detail


def in_frameworks(times: Counter[Caller]) -> Counter[Caller]:
    """Returns the times that pass in a framework's own Python."""
    return Counter({caller: time for caller, time in times.items() if caller[1] and is_frameworks(caller[1])})


def hotspots(part: str, times: Counter[Caller]) -> list[Hotspot]:
    calls: defaultdict[Place, Counter[str | None]] = defaultdict(Counter)
    for (place, library), time in times.items():
        if place:
            calls[place][library] += time
    found = []
    for place, by_library in calls.items():
        ((library, most),), total = by_library.most_common(1), by_library.total()
        found.append(
            Hotspot(part, place, total / 1e9, short_name(library) if library and most > total / 2 else None)
        )
    return found
