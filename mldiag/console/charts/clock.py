"""Relates an attempt's training steps to time, and to series whose own steps count something else."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from mldiag.console.charts.reader import CurveRequest
from mldiag.model import names
from mldiag.store.read.positions import in_order_recorded
from mldiag.store.read.segments import Segment
from mldiag.viewers.located import LocatedAttempt


def clock_of(
    request: CurveRequest, attempt: LocatedAttempt, preferred: str = names.STEP_TIME
) -> list[Segment]:
    """Returns points that map the attempt's times to steps, from ``preferred`` or else another series."""
    groups = request.names_in(attempt)
    best = sorted(groups, key=lambda name: (name != preferred, groups[name] == names.SYSTEM, name != "loss"))
    if not best:
        return []
    found = request.arrangement(best[0])
    own = (piece for piece in (*found.kept, *found.replaced) if piece.attempt == attempt.number)
    return sorted(own, key=in_order_recorded)


def step_at(clock: Sequence[Segment], at: float) -> int | None:
    """Returns the position of the last point that was recorded by that time."""
    if not clock:
        return None
    piece = clock[max(bisect.bisect_right(clock, at, key=lambda each: each.column.times[each.start]) - 1, 0)]
    row = max(bisect.bisect_right(piece.column.times, at, piece.start, piece.stop) - 1, piece.start)
    return piece._replace(start=row).first_position


def time_of(clock: Sequence[Segment], step: int | None) -> float | None:
    """Returns when the first point at or after a position was recorded, or else the last point."""
    if step is None or not clock:
        return None
    piece = next((piece for piece in clock if piece.last_position >= step), clock[-1])
    return piece.column.times[min(piece.split(step)[1].start, piece.stop - 1)]


def stride_of(pieces: Sequence[Segment]) -> int:
    """Returns the mean distance between two points, which is at least 1."""
    gaps = sum(piece.size for piece in pieces) - 1
    return max(1, (pieces[-1].last_position - pieces[0].first_position) // gaps) if gaps > 0 else 1


def counts_training_steps(request: CurveRequest, last: Segment | None) -> bool:
    """Whether a series that ends with this segment has training steps as its positions, and not epochs."""
    attempt = last and next((each for each in request.attempts if each.number == last.attempt), None)
    if not last or not attempt or last.column.group in (names.SYSTEM, names.STEP_PARTS, *names.TIMING_GROUPS):
        return True

    def is_near(step: int | None, slack: int) -> bool:
        return step is None or abs(last.last_position - step) <= slack + abs(step) / 50

    if is_near(attempt.attempt.step, 1):  # most series end where the run does, which spares decoding a clock
        return True
    clock = clock_of(request, attempt)
    return is_near(step_at(clock, last.column.times[last.stop - 1]), 2 * stride_of(clock))
